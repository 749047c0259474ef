import jax
import numpy as np
import pytest
from scipy import special, stats

from dar_jax.agents.ppo import Examples, PpoSettings, Seen
from dar_jax.core import Decision, Outcome, Rollout, Spec, Transition
from dar_jax.parts.distributions import ActionAndRepeat
from dar_jax.parts.networks import forward
from tests.support import observe

RNG = np.random.default_rng(0)
SPEC = Spec(1, 1, (3,), 1, True, stack=1, base_frames=1, action_size=2)
AGENT = PpoSettings(
    torso="tanh", hidden_units=4, repeats=(1, 4), rewards="raw", discount_per="frame", gamma=0.9
).build(SPEC)


@pytest.fixture(scope="module")
def state():
    return jax.jit(AGENT.init)(jax.random.PRNGKey(0))


def test_the_distribution_agrees_with_scipys():
    mean, log_spread, logits = RNG.normal(size=(3, 2))
    pi = ActionAndRepeat(np.tile(mean, (4000, 1)), log_spread, np.tile(logits, (4000, 1)))
    gaussian, chances = stats.norm(mean, np.exp(log_spread)), special.softmax(logits)
    action, index = map(np.asarray, pi.sample(jax.random.PRNGKey(0), True, 0))
    assert stats.kstest(gaussian.cdf(action).ravel(), "uniform").pvalue > 0.01
    assert index.mean() == pytest.approx(chances[1], abs=0.03)
    expected = gaussian.logpdf(action).sum(1) + np.log(chances[index])
    np.testing.assert_allclose(pi.log_prob(action, index), expected, atol=1e-4)
    np.testing.assert_allclose(
        pi.entropy(), gaussian.entropy().sum() + stats.entropy(chances), 1e-5
    )
    np.testing.assert_allclose(pi.sample(jax.random.PRNGKey(0), False, 0)[0], pi.action, 1e-6)


def test_advantages_are_those_of_a_plain_semi_markov_loop(state):
    count, pixels = 12, np.float32(RNG.normal(size=(13, 1, 1, 3)))
    frames, values = RNG.choice([1, 4], count), RNG.normal(size=count)
    rewards = RNG.normal(size=(count, 4)) * (np.arange(4) < frames[:, None])
    over, late, no = np.arange(count) == 3, np.arange(count) == 8, np.zeros(count, bool)
    decision = Decision(np.zeros((count, 2)), frames, frames // 4, Seen(values, values))
    played = Transition(observe(pixels[:-1, 0]), decision, Outcome(rewards, frames, no, over, late))
    rollout = Rollout((), jax.tree.map(lambda x: x[None], played), observe(pixels[-1]), ())
    _, batches = jax.jit(AGENT.prepare)(state, rollout)
    following, advantage = float(forward(AGENT.network, state.online.params, pixels[-1])[1][0]), 0
    for t in reversed(range(count)):
        discount = 0.9 ** frames[t] * (not over[t])
        error = rewards[t] @ 0.9 ** np.arange(4) + discount * following - values[t]
        advantage, following = (error + discount * 0.95 * advantage) * (not late[t]), values[t]
        assert batches.data.advantage[t] == pytest.approx(advantage, abs=1e-4)


@pytest.mark.parametrize("moved,pushed", [(0.0, True), (0.5, False), (-0.5, True)])
def test_a_ratio_that_has_gained_past_the_clip_gets_no_gradient(state, moved, pushed):
    pixels, action, index = (
        np.ones((2, 1, 3), np.float32),
        np.array([[1.0, 0], [0, 1]]),
        np.arange(2),
    )
    log_prob = forward(AGENT.network, state.online.params, pixels)[0].log_prob(action, index)
    advantage = np.array([1.0, -1])
    batch = Examples(
        pixels, action, index, log_prob - moved * advantage, advantage, index, index < 0
    )
    grads, _ = jax.jit(jax.grad(AGENT.loss, has_aux=True))(state.online.params, batch)
    assert np.any(grads["Dense_1"]["bias"]) == pushed
