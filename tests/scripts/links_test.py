"""Each link of the manual must lead to a file and a heading, and the README must list each page."""

import pathlib
import re
import sys

ROOT = pathlib.Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


faults = []
for page in [*ROOT.glob("*.md"), *PAGES]:
    for link in re.findall(r"\]\(([^):]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            faults.append(f"{page.name} links to {link}, which is not there.")
listed = prose(ROOT / "README.md")
faults += [
    f"The README lacks {page.name}." for page in PAGES if f"(docs/{page.name})" not in listed
]
sys.exit("\n".join(faults) or None)
