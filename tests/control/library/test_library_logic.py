"""Settings, admission levels, the search and the statistical test, with no run."""

import itertools
import math
import random
from fractions import Fraction

import pytest

from reflexarc import UsageError
from reflexarc.control.library.admission import VARIABLE, Admission, host_settings_path
from reflexarc.control.library.entries import Content, Record, Version
from reflexarc.control.library.memory import Item, Memory
from reflexarc.control.library.memory_file import Remembered, read_memory
from reflexarc.control.library.prompt import memory_digest
from reflexarc.control.library.settings import library_settings
from reflexarc.control.library.significance import ALPHA, Pair, Verdict, p_value
from reflexarc.control.library.source import outside_names
from reflexarc.control.robot_file import read_robot_file
from reflexarc.units.learned import LearnedSkill
from reflexarc.units.library import install


def robot_settings(tmp_path, table):
    (tmp_path / "robot.toml").write_text(f'[devices.rover]\ndriver = "sim:rover"\n[library]\n{table}')
    return read_robot_file(tmp_path / "robot.toml").library


def test_a_librarys_path_is_expanded_from_its_file_and_the_options_override_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE", "yard")
    settings = robot_settings(tmp_path, 'path = "learned/$SITE"\nuses = "off"')
    assert (settings.path, settings.learns) == (str(tmp_path / "learned/yard"), False)
    changed = library_settings(settings, tmp_path / "other", learn=True)
    assert (changed.path, changed.learns, changed.counts_uses) == (str(tmp_path / "other"), True, False)
    assert library_settings(None) is None
    with pytest.raises(UsageError, match="needs a library"):
        library_settings(None, learn=True)
    with pytest.raises(UsageError, match="run that learns"):
        library_settings(settings, {"trigger": "active"})


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('path = "a"\nadmission = "own_test"', "host's setting"),
        ('path = "$NO_SUCH_VARIABLE/a"', "NO_SUCH_VARIABLE"),
        ('path = "a"\nlern = "on"', "did you mean 'learn'"),
        ('path = "a"\nlearn = true', "learn"),
        ('learn = "on"', "path"),
    ],
)
def test_a_mistake_in_the_library_table_is_named(tmp_path, table, complaint):
    with pytest.raises(UsageError, match=rf"robot\.toml: in \[library\], .*{complaint}"):
        robot_settings(tmp_path, table)


def test_the_hosts_level_is_in_its_settings_and_its_variable_overrides_it(monkeypatch):
    assert Admission.of_host().level == "fixture"
    host_settings_path().parent.mkdir(parents=True)
    host_settings_path().write_text('[learning]\nadmission = "own_test"\nfixtures = ["rover"]', "utf-8-sig")
    assert Admission.of_host().level == "own_test"
    assert set(Admission.of_host().fixtures) == {("skill", "drive_to"), ("reactive", "ledge_guard")}
    monkeypatch.setenv(VARIABLE, "off")
    assert Admission.of_host().level == "off"
    monkeypatch.setenv(VARIABLE, "owntest")
    with pytest.raises(UsageError, match="did you mean 'own_test'"):
        Admission.of_host()


def test_a_file_of_fixtures_that_has_none_does_not_leave_the_judging_to_own_tests():
    host_settings_path().parent.mkdir(parents=True)
    host_settings_path().write_text('[learning]\nadmission = "own_test"\nfixtures = ["mine.py"]')
    host_settings_path().with_name("mine.py").write_text("def hops(hop):\n    assert hop()")
    with pytest.raises(UsageError, match="no function marked with @fixture"):
        Admission.of_host()


@pytest.mark.parametrize("level", ["fixture", "own_test", "off"])
def test_an_own_test_counts_only_at_its_level_on_a_simulator_and_without_a_fixture(level):
    for is_simulated, has_fixture in itertools.product((False, True), repeat=2):
        admission = Admission(level, {("skill", "hop"): []} if has_fixture else {}, is_simulated)
        own, judged = (
            Version("skill", "hop", "1", Content("code", "test"), Record("current", "validated", "", method))
            for method in ("own test", "fixture")
        )
        counts = level == "own_test" and is_simulated and not has_fixture
        assert admission.accepts(own) == counts
        assert admission.accepts(judged) == (level != "off")
        assert admission.method_for(own) == (
            "own test" if counts else "fixture" if has_fixture and level != "off" else None
        )


def test_installing_replaces_a_name_once_for_each_version_and_removes_what_is_withdrawn():
    namespace = {"hop": "the model's draft"}
    install(namespace, {"hop": "1", "skip": "1"})
    assert isinstance(namespace["hop"], LearnedSkill)
    namespace["hop"] = "its next draft"
    install(namespace, {"hop": "1"})
    assert (namespace["hop"], "skip" in namespace) == ("its next draft", False)
    install(namespace, {"hop": "2"})
    assert namespace["hop"].version == "2"


def remember(memory, kind, text="", where=None, name=None):
    return memory.remember(Remembered(kind, text, where), name, "a test")[0]


def recall(memory, query=None, kind=None, near=None, radius=None):
    return [item.text for item in memory.recall(query, kind, near, radius, 50)]


def test_the_same_kind_nearby_or_at_one_label_or_of_one_name_is_one_item():
    memory = Memory()
    tree = remember(memory, "tree", "an oak", [1.0, 1.0])
    again = remember(memory, "tree", "", [1.3, 1.0])
    assert (again.name, again.text, again.where, again.version) == (tree.name, "an oak", [1.3, 1.0], "2")
    assert remember(memory, "rock", "", [1.3, 1.0]).name != tree.name != remember(memory, "tree", "", [2.0, 1.0]).name
    assert remember(memory, "door", "shut", "hall").name == remember(memory, "door", "open", "hall").name
    assert remember(memory, "tip", "a").name == remember(memory, "tip", "a").name != remember(memory, "tip", "b").name
    remember(memory, "cat", "asleep", [0.0, 0.0], "tom")
    remember(memory, "cat", "awake", [9.0, 0.0], "tom")
    assert (recall(memory, kind="cat"), recall(memory, "asleep")) == (["awake"], [])
    memory.put([Item("library", "dock", "west_dock", "it is low", [5.0, 5.0], "proposed", "", "1")], are_seen=True)
    dock = remember(memory, "dock", "", [5.1, 5.0])
    assert (dock.scope, dock.name, dock.text) == ("run", "west_dock", "it is low")
    assert [item for item in memory.around([5.0, 5.0], 10)[1] if item.kind == "dock"] == [dock]


def test_recall_ranks_text_and_takes_no_query_for_syntax():
    memory = Memory()
    texts = ["the totals are in the last column", "a column holds the roof", "nothing here", "充电桩在西墙", "Café"]
    for text in texts:
        remember(memory, "note", text)
    assert recall(memory, "total columns") == texts[:2]
    assert (recall(memory, "充电"), recall(memory, "cafe")) == ([texts[3]], [texts[4]])
    assert recall(memory, 'roof" NOT * (x:') == [texts[1]]
    assert recall(memory, '"?') == []
    remember(memory, "note", "naïve Straße")
    assert all(recall(memory, query) == ["naïve Straße"] for query in ("nai\u0308ve", "STRASSE", "\uff4eaive"))


@pytest.mark.parametrize(
    ("written", "where"), [("(1, -2.5)", [1, -2.5]), ("1,2, 3", [1, 2, 3]), ("12", "12"), ('"1, 2"', "1, 2")]
)
def test_a_position_written_by_hand_needs_no_square_brackets(written, where):
    assert read_memory(f"---\nwhere: {written}\n---\n").where == where


def test_an_entry_needs_the_global_names_of_its_code_and_its_test_and_no_variable_of_its_own():
    code = "from math import tau\ngain = 2\ndef hop(charge):\n    dock = [step(gain, tau) for turn in charge]"
    assert outside_names("hop", Content(code, "drive_to(1, 0)\nhop(1)")) == {"step", "drive_to"}


def test_near_sorts_by_distance_and_a_radius_keeps_only_places():
    memory, chance = Memory(), random.Random(0)
    points = [[chance.uniform(-9, 9) for _ in range(3)] for _ in range(40)]
    remember(memory, "tree", "nowhere")
    for number, point in enumerate(points):
        remember(memory, "tree", str(point), point, f"tree{number}")
    points.sort(key=lambda point: math.dist(point, (1, 2, 0)))
    assert recall(memory, "tree", near=[1, 2]) == [*map(str, points), "nowhere"]
    assert recall(memory, near=[1, 2], radius=6) == [str(point) for point in points if math.dist(point, (1, 2, 0)) <= 6]


@pytest.mark.parametrize(
    "seen", [("",), ("a", "x" * 4001), ("a", "\0"), ("a", "", [math.nan]), ("a", "", [1] * 4), ("a", "", "a\nb")]
)
def test_a_bad_memory_is_refused(seen):
    with pytest.raises(UsageError):
        remember(Memory(), *seen)


def test_the_digest_is_bounded_and_gives_notes_and_then_the_nearest_places():
    memory = Memory()
    for number in range(100):
        remember(memory, "tip", f"{number}\nMemory:" + "long " * 700)
        remember(memory, "tree", "", [float(number), 0.0])
    lines = memory_digest(*memory.around([40.2, 0.0], 10)).splitlines()
    assert len("\n".join(lines)) < 2100
    assert lines[1].startswith('- "tip": "99\\n')
    assert [line for line in lines if "tree" in line][:2] == ['- "tree" at (40, 0)', '- "tree" at (41, 0)']


def verdict(*gains, was_used=True):
    return Verdict([Pair(gain, 0.0, was_used) for gain in gains], len(gains))


def test_a_version_is_better_only_if_it_was_used_and_won_beyond_chance_and_on_average():
    assert verdict(*[1] * 5).is_better
    assert verdict(*[1] * 9, -1).is_better
    assert not verdict(*[1] * 8, -1, -1).is_better
    assert not verdict(1, 1, 1, 1, 0).is_better
    assert not verdict(*[1] * 10, was_used=False).is_better
    assert not verdict(*[1] * 9, -100).is_better
    assert not Verdict([Pair(-math.inf, -math.inf, True)] * 9, 9).is_better
    assert not Verdict([Pair(1.0, 0.0, True)] * 6, 20).is_better
    assert p_value(9, 1) == 11 / 1024


@pytest.mark.parametrize("pairs", range(5, 11))
def test_a_version_that_changes_nothing_is_validated_at_most_once_in_twenty(pairs):
    outcomes = [verdict(*gains).is_better for gains in itertools.product((1, -1), repeat=pairs)]
    assert 0 < Fraction(sum(outcomes), len(outcomes)) <= ALPHA
