"""Reading what the page of an exported report is given."""

import json
import re


def report(world, run, **options):
    """Gives its timeline, and its answers by question."""
    file = world.project / "report.html"
    world.output("report", run, "-o", file, **options)
    held = json.loads(re.search(r'id="report"[^>]*>(.*?)</script>', file.read_text(), re.DOTALL)[1])
    return held["timeline"], {question: held["responses"][place] for question, place in held["places"].items()}
