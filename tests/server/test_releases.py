import subprocess
import sys

from tests.server.gateways import ASK, CHAT, eventually, gpt, table


def release_of(served, headers=None, **fields):
    answer = served.send(CHAT, ASK | fields, headers)
    assert answer.status == 200, answer.body
    return answer.headers["x-whonext-release"]


def test_a_users_key_keeps_them_on_one_side(serve, fake):
    served = serve(gpt(fake, "old"), gpt(fake, "new"), baseline="old", rollout={"stages": [0.5]})
    sides = set()
    for user in map(str, range(8)):
        side = release_of(served, user=user)
        assert release_of(served, safety_identifier=user, user="another") == side
        assert release_of(served, {"x-whonext-user": user}, safety_identifier="another") == side
        sides.add(side)
    assert sides == {"baseline", "learned"}


def test_an_odd_key_is_served_and_a_wrong_one_refused(serve, fake):
    served = serve(gpt(fake), baseline="gpt")
    for user in ("", " ", None, 17, "x" * 1000, "two\nlines"):
        release_of(served, user=user)
    assert served.send(CHAT, ASK | {"user": ["a"]}).error == (400, "invalid_request")


def test_a_rollback_from_the_command_line_reaches_a_running_gateway(command, fake, tmp_path):
    config = 'seed = 0\nbaseline = "old"\n[rollout]\nstages = [0.9]\n' + table(fake, "old") + table(fake, "new")
    served = command(config).started()

    def whonext(*arguments):
        subprocess.run([sys.executable, "-m", "whonext", *arguments], cwd=tmp_path, check=True, capture_output=True)

    eventually(lambda: release_of(served) == "learned")
    assert served.metric("release_share") == 0.9
    assert served.metric("convergence_state", state="no ratings") == 1
    assert served.metric("convergence_threshold", sign="success_rate") == 0.5
    whonext("rollback")
    eventually(lambda: all(release_of(served) == "baseline" for _ in range(10)))
    assert (served.metric("release_share"), served.metric("ok")) == (0, 0)
    whonext("release", "resume")
    eventually(lambda: release_of(served) == "learned")
