"""The material that the demo's exercises are made from."""

from __future__ import annotations


def _list(text: str) -> tuple[str, ...]:
    return tuple(" ".join(entry.split()) for entry in text.split(","))


def _pairs(text: str) -> dict[str, str]:
    return dict(entry.split(": ") for entry in _list(text))


# Left out: countries with several capitals, a disputed one, or one that is part of the country's name.
CAPITALS = _pairs(
    """France: Paris, Germany: Berlin, Italy: Rome, Spain: Madrid, Portugal: Lisbon, Greece: Athens, Austria: Vienna,
    Poland: Warsaw, Hungary: Budapest, Norway: Oslo, Sweden: Stockholm, Finland: Helsinki, Denmark: Copenhagen,
    Ireland: Dublin, Belgium: Brussels, Russia: Moscow, Romania: Bucharest, Bulgaria: Sofia, Serbia: Belgrade,
    Croatia: Zagreb, Slovakia: Bratislava, Slovenia: Ljubljana, Latvia: Riga, Estonia: Tallinn, Lithuania: Vilnius,
    Belarus: Minsk, Albania: Tirana, Turkey: Ankara, Egypt: Cairo, Kenya: Nairobi, Ghana: Accra, Nigeria: Abuja,
    Senegal: Dakar, Morocco: Rabat, Libya: Tripoli, Ethiopia: Addis Ababa, Uganda: Kampala, Zambia: Lusaka,
    Zimbabwe: Harare, Angola: Luanda, Rwanda: Kigali, Japan: Tokyo, China: Beijing, South Korea: Seoul,
    Thailand: Bangkok, Vietnam: Hanoi, Nepal: Kathmandu, Pakistan: Islamabad, Bangladesh: Dhaka, Iran: Tehran,
    Iraq: Baghdad, Jordan: Amman, Lebanon: Beirut, Syria: Damascus, Qatar: Doha, Saudi Arabia: Riyadh,
    Afghanistan: Kabul, Australia: Canberra, New Zealand: Wellington, Canada: Ottawa, Cuba: Havana, Peru: Lima,
    Chile: Santiago, Argentina: Buenos Aires, Venezuela: Caracas, Ecuador: Quito, Uruguay: Montevideo,
    Jamaica: Kingston, Scotland: Edinburgh, Wales: Cardiff"""
)

NAMES = _list("Anna, Ben, Carla, David, Emma, Farid, Grace, Hugo, Ines, Jack, Kim, Lena, Maya, Noah, Omar, Priya")
GOODS = _list("lamp, kettle, backpack, keyboard, jacket, blender, chair, camera, tent, printer, bicycle, radio")
PLACES = _list("station, library, market, office, harbour, museum, school, airport")
DAYS = _list("Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday")

OPINIONS = {
    "positive": _list(
        """works perfectly, is excellent value, was a joy to use, is better than I hoped, is beautifully made,
        has never let me down, made my week, is the best I have owned"""
    ),
    "negative": _list(
        """broke after a day, is a waste of money, was a pain to use, is worse than I feared, is badly made,
        keeps letting me down, ruined my week, is the worst I have owned"""
    ),
}
