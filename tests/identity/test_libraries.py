"""Installers' records say whose code a module is, whatever its folder is called."""

import base64
import hashlib
import importlib
import json
import os
import sys
import types

import pytest

from jaxstab.identity import installed, libraries, source

FILES = {
    "madeup/__init__.py": "from madeup.parts import scale\n",
    "madeup/parts.py": "def scale(x):\n    return 2 * x\n",
}
EDITED = FILES | {"madeup/parts.py": "def scale(x):\n    return 3 * x\n"}


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())


def install(folder, files=FILES, name="made_up", version="1.0", origin=None, plain=True):
    """What pip leaves."""
    hashes = (base64.urlsafe_b64encode(hashlib.sha256(t.encode()).digest()) for t in files.values())
    record = [
        f"{p},sha256={h.decode().rstrip('=')},1\n" for p, h in zip(files, hashes, strict=True)
    ]
    info = {
        "METADATA": f"Name: {name}\nVersion: {version}\n",
        "WHEEL": f"Root-Is-Purelib: {str(plain).lower()}\n",
        "direct_url.json": json.dumps(origin) if origin else "",
        "RECORD": "".join(record),
    }
    write(folder, files | {f"{name}-{version}.dist-info/{k}": v for k, v in info.items()})


@pytest.fixture
def imported(monkeypatch):
    """Imports a module from a folder, as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("madeup")]:
            del sys.modules[name]
        for each in (*vars(installed).values(), libraries.version_of):
            getattr(each, "cache_clear", bool)()

    def load(folder, name="madeup"):
        forget()
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(name)

    yield load
    forget()


@pytest.mark.parametrize("place", ["target", "lib/python3/dist-packages", "a/../site-packages"])
def test_a_recorded_package_is_a_library_in_any_folder(place, tmp_path, imported):
    install(tmp_path / place)
    write(tmp_path / place, {"madeup_script.py": "", "madeup/mine.py": ""})
    imported(tmp_path / place)
    assert not any(map(libraries.is_users, ["madeup", "madeup.parts"]))
    assert libraries.version_of("madeup") == "['1.0']"
    for name in ("madeup_script", "madeup.mine"):
        assert libraries.is_users(importlib.import_module(name).__name__)


@pytest.mark.parametrize("file", [None, "_ops.py"])
def test_a_module_without_a_file_belongs_to_its_package(file, tmp_path, imported):
    install(tmp_path)
    imported(tmp_path)
    sys.modules["madeup.ops"] = types.ModuleType("madeup.ops")
    sys.modules["madeup.ops"].__file__ = file
    assert not libraries.is_users("madeup.ops")


@pytest.mark.parametrize(
    ("info", "is_users"), [("made_up-1.0-py3.11.egg-info", False), ("made_up.egg-info", True)]
)
def test_an_egg_info_counts_unless_a_build_left_it_in_a_project(info, is_users, tmp_path, imported):
    write(tmp_path, FILES | {f"{info}/top_level.txt": "madeup\n"})
    imported(tmp_path)
    assert libraries.is_users("madeup") == is_users


def test_an_editable_install_is_the_users(tmp_path, imported):
    project = tmp_path / "project"
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    install(tmp_path, {"made_up.pth": str(project)}, origin=origin)
    write(project, FILES)
    imported(project)
    assert libraries.is_users("madeup.parts")


@pytest.mark.parametrize(
    ("built_in", "plain", "is_users"),
    [("my project", True, True), ("my project", False, False), ("feedstock", True, False)],
)
def test_plain_python_from_a_local_project_is_the_users(
    built_in, plain, is_users, tmp_path, imported
):
    (tmp_path / "my project").mkdir()
    install(tmp_path, origin={"url": (tmp_path / built_in).as_uri(), "dir_info": {}}, plain=plain)
    imported(tmp_path)
    assert libraries.is_users("madeup.parts") == is_users


def test_a_namespace_can_hold_a_library_and_the_users_code(tmp_path, imported, monkeypatch):
    install(tmp_path / "target", {"madeup/theirs.py": ""})
    write(tmp_path / "project", {"madeup/mine.py": "import madeup.theirs"})
    monkeypatch.syspath_prepend(tmp_path / "target")
    imported(tmp_path / "project", "madeup.mine")
    assert libraries.is_users("madeup.mine")
    assert not libraries.is_users("madeup.theirs")
    assert libraries.version_of("madeup") == "['1.0']"


def test_a_package_that_is_installed_later_is_found(tmp_path, imported):
    write(tmp_path, {"madeup_script.py": ""})
    os.utime(tmp_path, (0, 0))
    assert libraries.is_users(imported(tmp_path, "madeup_script").__name__)
    install(tmp_path)
    importlib.invalidate_caches()
    assert not libraries.is_users(importlib.import_module("madeup").__name__)


@pytest.mark.parametrize(("text", "is_users"), [("__version__ = '1'", False), ("", True)])
def test_what_the_system_installed_without_a_record_needs_a_version(
    text, is_users, tmp_path, imported, monkeypatch
):
    monkeypatch.setattr("site.getsitepackages", lambda: [str(tmp_path)])
    write(tmp_path, {"madeup.py": text})
    imported(tmp_path)
    assert libraries.is_users("madeup") == is_users


def test_a_library_is_renamed_by_any_change_of_its_code_and_by_nothing_else(tmp_path, imported):
    def name(place):
        return source.read(imported(tmp_path / place).scale).digest

    def touch(place, files):
        write(tmp_path / place, files)
        os.utime(tmp_path / place / "made_up-1.0.dist-info" / "RECORD", (0, 0))

    branch = {"url": "https://example.org/madeup.git", "vcs_info": {"vcs": "git"}}
    for place in ("first", "copied", "edited"):
        install(tmp_path / place)
    touch("copied", FILES)
    touch("edited", EDITED)
    install(tmp_path / "upgraded", version="1.1")
    install(tmp_path / "branch", origin=branch)
    install(tmp_path / "later commit", EDITED, origin=branch)
    assert name("copied") == name("first")
    assert name("first") not in (name("edited"), name("upgraded"))
    assert name("branch") != name("later commit")
