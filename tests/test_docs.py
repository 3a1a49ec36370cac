import doctest
import re
import shutil

from tests.helpers.support import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
SOURCE_ROOTS = [ROOT, ROOT / "dctgpu"]


def test_the_examples_of_the_api_page_run(example_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, "examples")
    shutil.copytree(example_db, "proteins.dctdb")  # saves building it again
    result = doctest.testfile(str(ROOT / "docs" / "api.md"), module_relative=False)
    assert result.attempted > 10 and not result.failed


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_name_existing_files_and_headings():
    link_count = 0
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w/.]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.is_file(), (page, name)
            assert not anchor or anchor in list_anchors(target), (page, name, anchor)
            link_count += 1
    assert link_count > 40


def test_named_source_files_exist():
    names = [
        name for page in PAGES for name in re.findall(r"`([a-z_0-9/]+\.py)`", page.read_text())
    ]
    missing = [name for name in names if not any((base / name).is_file() for base in SOURCE_ROOTS)]
    assert len(names) > 20
    assert missing == []
