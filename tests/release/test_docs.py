"""The docs match the code. test_week.py runs the commands of docs/how-to/tasks.md."""

import re
import shlex

import yaml

from canary.config.site import Config
from tests.release.declared import commands, settings
from tests.release.reference import DOCS, pages

PAGES = [DOCS.parent / "README.md", DOCS.parent / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
COMMANDS = dict(commands())


def blocks(text):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)


def commands_shown(text):
    """The words after `canary`, from code blocks and from code in sentences."""
    lines = [
        line
        for language, block in blocks(text)
        for line in block.replace("\\\n", "").splitlines()
        if language in ("sh", "bash") or line.lstrip().startswith("$ ")
    ]
    for line in [*lines, *re.findall(r"`([^`\n]+)`", text)]:
        if found := re.search(r"(?:^|\s|bin/)canary ([a-z][^|>;&#`]*)", line):
            yield shlex.split(found[1].rstrip("\\) "))


def test_the_reference_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text() != text]
    assert not stale, "Run `make reference`."


def test_every_setting_is_described():
    assert [key for key, field, _ in settings(Config) if not field.description] == []


def test_the_commands_shown_exist_and_take_the_options_shown():
    shown = [(page.name, words) for page in PAGES for words in commands_shown(page.read_text())]
    assert len(shown) > 50
    for page, words in shown:
        command = COMMANDS.get(tuple(words[:2])) or COMMANDS.get(tuple(words[:1]))
        if words[0] == "drift":  # It is short for `drift show`.
            command = command or COMMANDS["drift", "show"]
        if command is None:
            assert len(words) == 1, f"{page}: canary {shlex.join(words)}"
            assert any(name[0] == words[0] for name in COMMANDS), f"{page}: canary {words[0]}"
            continue
        known = {option for param in command.params for option in param.opts} | {"--help"}
        options = {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)}
        assert options <= known, f"{page}: canary {shlex.join(words)}"


def test_the_settings_shown_are_valid():
    sections = {field.alias for field in Config.model_fields.values()} - {"pools"}
    shown = [
        data
        for page in PAGES
        for language, block in blocks(page.read_text())
        if language == "yaml" and "..." not in block
        for data in yaml.safe_load_all(block)
        if isinstance(data, dict) and set(data) <= sections
    ]
    assert shown
    for data in shown:
        Config.model_validate(data)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_to_its_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"


def test_the_readme_lists_every_page():
    listed = PAGES[0].read_text()
    names = [page.relative_to(DOCS.parent) for page in PAGES[1:]]
    assert [name for name in names if f"({name})" not in listed] == []


def test_the_pages_that_messages_and_manifests_name_exist():
    root = DOCS.parent
    files = [*root.glob("canary/**/*.py"), *root.glob("manifests/**/*.yaml")]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (root / name).exists()] == []
