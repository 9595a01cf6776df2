"""The app's eight prompts, with their jobs."""

from benchmarks.pairs import Translations
from benchmarks.recorded import RecordedSet
from benchmarks.support_app.replayed import chinese_jobs, hebrew_jobs, math_jobs
from benchmarks.support_app.simulated import PROMPTS

QUICK_JOBS = 40  # of each prompt


class SupportApp:
    def __init__(self, bench):
        zeroeval, translations = RecordedSet(bench.data / "routing" / "zeroeval", bench), Translations(bench.data)
        by_prompt = [math_jobs(zeroeval.outcomes), hebrew_jobs(translations), chinese_jobs(translations)]
        by_prompt += [prompt.jobs() for prompt in PROMPTS]
        self.jobs = [job for jobs in by_prompt for job in (jobs[:QUICK_JOBS] if bench.quick else jobs)]
        self.sites = list(dict.fromkeys(job.site for job in self.jobs))
