"""A program's way to the library: proposing entries, and calling the skills that are loaded."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from reflexarc.drivers.errors import UsageError
from reflexarc.units.host import ask_host
from reflexarc.units.learned import LearnedSkill

Loadout = dict[str, str]  # the version of each loaded skill
_INSTALLED = "__loadout__"


class Skills:
    """The loaded skills: `library.skills.drive_to(1, 0)`, `library.skills["drive_to"]`, `"drive_to" in ...`."""

    def __iter__(self) -> Iterator[str]:
        loadout: Loadout = ask_host("library.skills")
        return iter(loadout)

    def __getitem__(self, name: str) -> LearnedSkill:
        return LearnedSkill(name, ask_host("library.skill", name=name))

    def __getattr__(self, name: str) -> LearnedSkill:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class Library:
    """What runs keep for later ones. `recall` searches it."""

    skills = Skills()

    def propose(
        self,
        kind: Literal["note", "memory", "skill", "reactive"],
        name: str,
        content: str,
        test: str | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
    ) -> dict[str, str]:
        """Offer an entry, and return its `name`, `version` and `status`. The run must be one that learns.

        Code is given as source, needs a `test`, and is tried after this program has ended. A skill's source defines
        a function or a `ClosedLoop` called `name`, and finds its `files` in the dict `FILES`.
        """
        if not isinstance(content, str) or not isinstance(test, str | None):
            raise UsageError("an entry's content and test are text: for code, its source")
        said: dict[str, str] = ask_host(
            "library.propose", kind=kind, name=name, content=content, test=test, files=dict(files or {})
        )
        return said


library = Library()


def install(namespace: dict[str, Any], loadout: Loadout) -> None:
    """Give a program the loaded skills. What a program has since put under a name stays until a new version comes."""
    installed: Loadout = namespace.get(_INSTALLED, {})
    for name in installed.keys() - loadout.keys():
        if isinstance(namespace.get(name), LearnedSkill):
            del namespace[name]
    for name, version in loadout.items():
        if installed.get(name) != version or name not in namespace:
            namespace[name] = LearnedSkill(name, version)
    namespace[_INSTALLED] = dict(loadout)
