import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from waiting import escalates

import reflexarc
from reflexarc import UsageError, act, get_state, run_controller
from reflexarc.drivers.sim.gym_environment import GymEnvironment


class Echo(gymnasium.Env):
    """It observes the last action."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return action, 0.5, False, False, {}


gymnasium.register("Echo-v0", Echo, disable_env_checker=True)


@pytest.mark.parametrize(
    ("space", "kind", "high", "safe"),
    [
        (Box(0.1, 0.7, (2,)), "float", [0.7, 0.7], [0.1, 0.1]),
        (Box(-4, 4, (1, 2), np.int32), "int", [[4, 4]], [[0, 0]]),
        (Discrete(3, start=-1), "int", 1, 0),
        (MultiDiscrete([2, 5], start=[1, 0]), "int", [2, 4], [1, 0]),
        (MultiBinary(2), "int", [1, 1], [0, 0]),
        (Box(0, 255, (1, 1, 3), np.uint8), "image", [[[255] * 3]], [[[0] * 3]]),
    ],
)
def test_each_space_becomes_a_signal_and_an_input(space, kind, high, safe):
    driver = GymEnvironment("Echo-v0", space=space)
    driver.open()
    action = driver.profile.inputs["action"]
    assert (driver.profile.state["observation"].kind, action.high, action.safe) == (kind, high, safe)
    assert action.whole == (kind != "float")
    driver.write({"action": high})
    np.testing.assert_allclose(driver.read()["observation"], high)
    assert driver.read()["reward"] == 0.5


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("Blackjack-v1", {}, "observation space is a Tuple"),
        ("CartPole-v1", {"colour": "red"}, "colour"),
        ("CartPole-v1", {"safe_action": 2}, "outside the limits"),
        ("", {}, "name the environment"),
    ],
)
def test_what_cannot_be_attached_is_named(name, arguments, message):
    with pytest.raises(UsageError, match=message):
        GymEnvironment(name, **arguments)


def test_an_episode_goes_as_in_a_bare_loop_and_its_end_cuts_the_execution_short():
    bare = gymnasium.make("CartPole-v1")
    first, _ = bare.reset(seed=7)
    steps, is_over = 0, False
    while not is_over:
        last, _, is_over, _, _ = bare.step(1)
        steps += 1

    with reflexarc.start("gym:CartPole-v1", seed=7, quiet=True):
        assert get_state()["observation"] == pytest.approx(first)
        with escalates("COMMAND_REFUSED") as refused:
            act({"action": "left"})
        assert "action takes a number" in refused.value.detail["reason"]
        with escalates("EPISODE_ENDED") as ended:
            run_controller(lambda view: {"action": 1})
        detail = ended.value.detail
        assert (detail["terminated"], detail["episode_steps"], detail["total_reward"]) == (True, steps, steps)
        assert detail["observation"] == pytest.approx(last)

        assert get_state()["observation"] == pytest.approx(bare.reset()[0])  # no command reached the next episode
        assert act({"action": 0})["steps"] == 1
        assert get_state()["observation"] == pytest.approx(bare.step(0)[0])
        with escalates("COMMAND_REFUSED") as refused:
            act({"action": 0.5})
        assert "not a whole number" in refused.value.detail["reason"]
