"""The folder, its index and the evidence ladder, with no run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reflexarc import UsageError
from reflexarc.control.library import evidence
from reflexarc.control.library.admission import Admission
from reflexarc.control.library.librarian import OpenLibrary
from reflexarc.control.library.memory_file import read_memory
from reflexarc.control.library.proposals import checked_proposal
from reflexarc.control.library.settings import LibrarySettings
from reflexarc.control.library.store import Store

HERE = Path(__file__).parent
HOP = "def hop():\n    return 1\n"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "library").mkdir()
    return Store(tmp_path / "library")


def propose(store, kind="skill", name="hop", text=HOP, files=None, needs=None, awaits=False):
    test = "hop()" if kind in ("skill", "reactive") else None
    kind, content = checked_proposal(kind, name, text, test, files or {})
    with store.changing() as change:
        return evidence.propose(change.entry(kind, name), content, needs or {}, "a test", awaits)


def apply(store, version, rule, *arguments):
    with store.changing() as change:
        entry = change.entry(version.kind, version.name)
        rule(entry, found := entry.find(version.id), *arguments)
    return found


def trial(store, version, method="fixture", failure=None, is_replay=False, awaits=False):
    return apply(store, version, evidence.record_trial, method, failure, is_replay, awaits)


def current(store, name="hop"):
    return store.read().entries[name].current


def write(store, texts):
    for path, text in texts.items():
        (store.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (store.folder / path).write_text(text)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_code_waits_among_the_candidates_and_climbs_the_ladder(store):
    version = propose(store, files={"gains.json": b"[1]"})
    assert current(store) is None
    assert (store.folder / "candidates/hop" / version.id / "skills/hop.py").read_text() == HOP
    assert trial(store, version).label == "provisional (fixture)"
    assert files_in(store.folder)[1:] == ["index.json", "skills/hop.files/gains.json", "skills/hop.py", "tests/hop.py"]
    assert trial(store, version, is_replay=True).label == "replayed (fixture)"
    assert apply(store, version, evidence.record_evaluation, False, "no gain").label == "replayed (fixture)"
    apply(store, version, evidence.record_evaluation, True, "a gain")
    assert (current(store).label, store.read().problems) == ("validated (fixture)", [])


def test_source_test_files_and_dependencies_all_make_the_version(store):
    others = [{"text": HOP + "# a remark"}, {"files": {"a": b"1"}}, {"files": {"a": b"2"}}, {"needs": {"step": "12"}}]
    ids = {propose(store, **other).id for other in [{}, *others]}
    assert {version.id for version in store.read().entries["hop"].versions} == ids
    assert len(ids) == 5
    (test := next(store.folder.glob("candidates/hop/*/tests/hop.py"))).write_text(test.read_text() + "hop()")
    assert len({version.id for version in store.read().entries["hop"].versions} - ids) == 1


def test_a_failed_version_leaves_the_current_one_and_a_passed_one_keeps_the_old_files(store):
    first = trial(store, propose(store, files={"old": b"1"}))
    assert trial(store, propose(store, text=HOP + "1 / 0"), failure="it divides by zero").label == "failed"
    assert current(store).id == first.id
    third = trial(store, propose(store, text=HOP + "# better"))
    assert (current(store).id, current(store).content.files) == (third.id, {})
    assert (store.folder / "replaced/hop" / first.id / "skills/hop.files/old").read_bytes() == b"1"


def test_replaced_notes_and_memories_are_pruned_but_never_a_persons(store):
    for kind, folder, kept in (("note", "notes", 10), ("memory", "memory", 0)):
        (store.folder / folder).mkdir()
        (store.folder / folder / f"{kind}.md").write_text("mine")
        for number in range(12):
            propose(store, kind, kind, str(number))
        texts = [version.content.text.strip() for version in store.read().entries[kind].versions]
        assert texts == ["mine", *map(str, range(11 - kept, 12))]


def test_a_validated_memory_is_kept_when_it_is_replaced(store):
    first = apply(store, propose(store, "memory", "dock", "west"), evidence.record_evaluation, True, "a gain")
    propose(store, "memory", "dock", "east")
    assert store.read().entries["dock"].find(first.id).label == "validated"


def test_files_that_are_in_a_versions_way_are_set_aside_and_do_not_become_part_of_it(store):
    version = propose(store)
    strays = {"tests/hop.py": "mine", "skills/hop.files/old": "gains", f"candidates/hop/{version.id}/todo": "remarks"}
    write(store, strays)
    trial(store, version)
    assert (current(store).label, store.read().problems) == ("provisional (fixture)", [])
    assert {path.read_text() for path in store.folder.glob("replaced/hop/stray-*/*")} == {*strays.values()}


def test_skills_written_by_hand_call_each_other_and_follow_an_edit(store):
    texts = {"hop": "def hop(): stride()", "stride": "def stride(): step()", "step": "def step(hop=1): return hop"}
    write(store, {f"skills/{name}.py": text for name, text in texts.items()})

    def admit_all():
        for name in reversed(texts):
            trial(store, current(store, name))
        return Admission().needed_by(current(store), store.read().entries)

    assert [version.name for version in admit_all()] == ["stride", "step"]
    write(store, {"skills/step.py": "def step(: a slip"})
    assert current(store).label == "provisional (fixture)"
    assert "it calls stride" in Admission().objection(current(store), store.read().entries)
    write(store, {"skills/step.py": "def step(): return 2"})
    assert "hop.py calls a skill that was edited" in "".join(store.read().problems)
    assert [current(store, name).label for name in texts] == ["proposed"] * 3
    assert "return 2" in admit_all()[1].content.text
    write(store, {"skills/step.py": "def step(): hop()"})
    assert all(Admission().objection(current(store, name), store.read().entries) for name in texts)
    (store.folder / "index.json").unlink()
    assert "step.py: it calls hop, which cannot be read, or calls step in turn" in "".join(store.read().problems)


def test_with_validated_evidence_notes_and_code_wait_for_the_evaluation(store):
    versions = [propose(store, "note", "tip", "go slowly", awaits=True), trial(store, propose(store, awaits=True))]
    for version in versions:
        assert current(store, version.name) is None
        apply(store, version, evidence.record_evaluation, True, "a gain")
        assert current(store, version.name).record.evidence == "validated"


@pytest.mark.parametrize(
    ("method", "is_validated", "may_demote", "uses", "successes", "is_demoted"),
    [
        ("own test", False, True, 3, 0, True),
        ("own test", False, True, 5, 1, True),
        ("own test", False, True, 4, 1, False),
        ("own test", False, True, 2, 0, False),
        ("own test", False, False, 9, 0, False),
        ("own test", True, True, 9, 0, False),
        ("fixture", False, True, 9, 0, False),
    ],
)
def test_only_a_self_tested_entry_that_mostly_fails_is_demoted(
    store, method, is_validated, may_demote, uses, successes, is_demoted
):
    version = trial(store, propose(store), method)
    apply(store, version, evidence.record_evaluation, is_validated, "")
    before = store.read().version
    version = apply(store, version, evidence.record_uses, uses, successes, ["stuck"], may_demote)
    assert (version.label == "proposed (demoted)") == (current(store) is None) == is_demoted
    assert (store.read().version == before) != is_demoted
    lenient = Admission("own_test", is_simulated=True)
    assert (lenient.method_for(propose(store)) is None) == is_demoted
    assert lenient.method_for(propose(store, text=HOP + "# rewritten")) == "own test"


def test_a_skill_is_usable_only_while_the_versions_that_it_calls_are(store):
    step = trial(store, propose(store, name="step", text="def step(): pass"), "own test")
    hop = trial(store, propose(store, needs={"step": step.id}))
    trial(store, propose(store, name="step", text="def step(): return 2"), "own test")
    lenient = Admission("own_test", is_simulated=True)
    assert [version.id for version in lenient.needed_by(hop, store.read().entries)] == [step.id]
    assert Admission("fixture", is_simulated=True).needed_by(hop, store.read().entries) is None
    apply(store, step, evidence.record_uses, 3, 0, [], True)
    assert lenient.needed_by(hop, store.read().entries) is None


@pytest.mark.parametrize("name", ["../up", "a/b", "/tmp/x", "", ".", "a.b", "a\n", "-a", "é", "a" * 65, "a\0"])
def test_no_name_leads_out_of_the_folder(store, name):
    with pytest.raises(UsageError, match="name"):
        propose(store, "note", name, "text")
    if name not in ("a.b", "a" * 65):
        with pytest.raises(UsageError, match="name"):
            propose(store, files={name: b""})
    assert files_in(store.folder.parent) == []


@pytest.mark.parametrize(
    ("proposal", "complaint"),
    [
        (("skil", "hop", HOP, "hop()", {}), "did you mean 'skill'"),
        (("skill", "hop", HOP, None, {}), "needs a test"),
        (("reactive", "hop", "pass", None, {}), "needs a test"),
        (("skill", "hop", "def hop(:", "hop()", {}), r"not Python.*line 1"),
        (("skill", "hop", "x = " + "-" * 100_000 + "1", "hop()", {}), "nested|not Python"),
        (("skill", "jump", HOP, "hop()", {}), "must define"),
        (("skill", "act", "def act(): pass", "act()", {}), "would hide"),
        (("skill", "hop", HOP, "hop()", {"big": bytes(17 << 20)}), "16 MB"),
        (("note", "tip", "x" * 200_001, None, {}), "limit"),
        (("skill", "hop", "def hop():\n    library.skills.step()", "hop()", {}), "line 2.*by its name alone"),
        (("note", "tip", " \n", None, {}), "empty"),
    ],
)
def test_a_bad_proposal_is_refused_with_its_cause(proposal, complaint):
    with pytest.raises(UsageError, match=complaint):
        checked_proposal(*proposal)


def test_one_name_is_one_entry(store):
    propose(store)
    with pytest.raises(UsageError, match="has a skill called hop"):
        propose(store, "note", "hop", "text")
    write(store, {"notes/Mine.md": "not in the index"})
    for name in ("HOP", "mine"):
        with pytest.raises(UsageError, match="case"):
            propose(store, "note", name, "text")


@pytest.mark.parametrize("file", ["skills/hop.py", "tests/hop.py", "skills/hop.files/gains"])
def test_edited_code_loses_its_evidence_until_the_edit_is_undone(store, file):
    trial(store, propose(store, files={"gains": b"1"}))
    before = (path := store.folder / file).read_bytes()
    path.write_bytes(before + b"# tuned")
    (problem,) = store.read().problems
    assert "skills/hop.py" in problem
    assert current(store).label == "proposed"
    assert not Admission().accepts(current(store))
    path.write_bytes(before)
    assert current(store).label == "provisional (fixture)"


def test_an_old_version_copied_back_by_hand_has_its_evidence(store):
    first = trial(store, propose(store))
    trial(store, propose(store, text=HOP + "# worse"), "own test")
    shutil.copytree(store.folder / "replaced/hop" / first.id, store.folder, dirs_exist_ok=True)
    assert (current(store).id, current(store).label) == (first.id, "provisional (fixture)")


def test_a_library_saved_by_windows_keeps_its_evidence(store):
    trial(store, propose(store))
    propose(store, "memory", "dock", '---\nkind: "dock"\nwhere: [1, 2]\n---\nby the wall')
    before = store.read().version
    for file in files_in(store.folder):
        (store.folder / file).write_text((store.folder / file).read_text(), "utf-8-sig", newline="\r\n")
    assert (store.read().version, store.read().problems) == (before, [])


@pytest.mark.skipif(not shutil.which("git"), reason="install git")
def test_a_checkout_with_the_line_ends_of_windows_keeps_an_attachments_bytes(store, tmp_path):
    trial(store, propose(store, files={"gains.csv": b"1\n2\n"}))
    for command in (["init"], ["add", "."], ["checkout-index", "--all", f"--prefix={tmp_path}/out/"]):
        git = ["git", "-c", "core.autocrlf=true", "-c", "core.safecrlf=false", *command]
        subprocess.run(git, cwd=store.folder, check=True, capture_output=True)
    assert b"\r\n" in (tmp_path / "out/skills/hop.py").read_bytes()
    assert current(Store(tmp_path / "out")).label == "provisional (fixture)"


def test_each_damaged_file_is_named_and_the_rest_loads(store, tmp_path):
    trial(store, propose(store))
    for name in ("good", "wide", "gone", "linked"):
        propose(store, "note", name, "text")
    (tmp_path / "private").write_text("not for a prompt")
    (store.folder / "notes/wide.md").write_text("text", "utf-16")
    (store.folder / "notes/gone.md").unlink()
    (store.folder / "notes/linked.md").unlink()
    (store.folder / "notes/linked.md").symlink_to(tmp_path / "private")
    (store.folder / "notes/my note.md").write_text("text")
    (store.folder / "notes/mine.md").write_text("written in an editor")
    (store.folder / "skills/broken.py").write_text("def broken(:")
    (store.folder / "memory").mkdir()
    (store.folder / "memory/far.md").write_text("---\nwhere: [1, two]\n---\n")
    (store.folder / "memory/near.md").write_text("--- \nKind: door \nwhere: the hall\n--- \nit sticks")
    snapshot = store.read()
    assert set(snapshot.entries) == {"hop", "good", "mine", "near"}
    assert read_memory(snapshot.entries["near"].current.content.text) == ("door", "it sticks", "the hall")
    named = sorted(
        file
        for file in ("wide", "gone", "linked", "my note", "broken", "far")
        for problem in snapshot.problems
        if f"/{file}." in problem
    )
    assert named == ["broken", "far", "gone", "linked", "my note", "wide"]
    with pytest.raises(UsageError, match=r"wide\.md"):
        propose(store, "note", "wide", "it would be written over")


def test_a_learning_run_reports_a_change_by_hand_once_and_a_file_put_back_has_its_evidence(store):
    trial(store, propose(store))
    propose(store, "note", "tip", "text")
    (store.folder / "skills/hop.py").unlink()
    (store.folder / "notes/tip.md").write_text("a better text")
    assert len(OpenLibrary.read(LibrarySettings(str(store.folder), learn="on")).snapshot.problems) == 2
    assert (store.read().problems, current(store, "tip").record.origin) == ([], "written by hand")
    (store.folder / "skills/hop.py").write_text(HOP)
    assert current(store).label == "provisional (fixture)"


def test_nothing_is_written_or_removed_through_a_link_or_a_planted_change(store, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("kept")
    (store.folder / "notes").symlink_to(outside)
    with pytest.raises(UsageError, match="link"):
        propose(store, "note", "tip", "text")
    (store.folder / ".commit").mkdir()
    (store.folder / ".commit/gone").write_text("../outside/kept")
    with pytest.raises(UsageError, match="out of the library"):
        store.read()
    assert files_in(outside) == ["kept"]


def test_a_damaged_index_costs_only_evidence_and_is_kept(store):
    trial(store, propose(store))
    propose(store, "note", "tip", "text")
    index = store.folder / "index.json"
    index.write_text(index.read_text().replace('"kind":"note"', '"kind":3'))
    assert "damaged record of tip" in store.read().problems[0]
    assert current(store).label == "provisional (fixture)"
    index.write_bytes(cut := index.read_bytes()[:-20])
    assert "index.json is damaged" in store.read().problems[0]
    assert [entry.current.label for entry in store.read().entries.values()] == ["provisional (fixture)", "proposed"]
    propose(store, "note", "other", "text")
    assert next(store.folder.glob("index.damaged-*")).read_bytes() == cut
    head, hop, rest = index.read_text().split("\n", 2)
    index.write_text(f"{head}\n<<<<<<< HEAD\n{hop}\n=======\n{hop[:50]}}}\n>>>>>>> theirs\n{rest}", newline="\r\n")
    assert current(store).label == "provisional (fixture)"
    index.write_bytes(bytes(100))
    assert current(store).label == "proposed"


@pytest.mark.parametrize("index", ['{"format": 2}', '{"entries": [], "format": "1.1"}', '{"format": 2, "entr'])
def test_a_library_of_a_later_format_is_refused_and_left_as_it_is(store, index):
    (store.folder / "index.json").write_text(index)
    for use in (store.read, lambda: propose(store)):
        with pytest.raises(UsageError, match="reads format 1: upgrade"):
            use()
    assert (files_in(store.folder), (store.folder / "index.json").read_text()) == (["index.json"], index)


def test_a_run_that_could_record_nothing_does_not_begin_to_learn():
    with pytest.raises(UsageError, match="read-only"):
        OpenLibrary.read(LibrarySettings("/proc/sys", learn="on"))  # not even root may write there


def test_a_library_of_format_1_opens_with_its_evidence(tmp_path):
    snapshot = Store(shutil.copytree(HERE / "format-1", tmp_path / "old")).read()
    assert snapshot.problems == []
    assert {(v.name, v.record.state, v.label) for entry in snapshot.entries.values() for v in entry.versions} == {
        ("cat", "current", "proposed"),
        ("mud", "current", "proposed"),
        ("nudge", "replaced", "provisional (fixture)"),
        ("nudge", "current", "validated (fixture)"),
        ("nudge_twice", "current", "replayed (own test)"),
        ("ledge_guard", "current", "provisional (fixture)"),
        ("charge", "waiting", "proposed (demoted)"),
    }
    assert snapshot.entries["nudge"].current.content.files == {"speed.txt": b"0.5"}


def test_four_writers_killed_200_times_lose_nothing(tmp_path):
    done = subprocess.run([sys.executable, HERE / "killed_writers.py", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert outcome["kills"] == 200
    assert outcome["acknowledged"] > 20
    assert outcome["unfinished_changes"] > 0
