"""Every algorithm is pure: a caller can jit it, and vmap it over seeds and over a learning rate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dar_jax.agents.replay_agent import OffPolicyAgent
from dar_jax.core import Outcome, Rollout, Transition
from tests.support import KINDS, clock, observe, spec, tiny

GAMES, DECISIONS = 2, 2


def life(settings, key, learning_rate):
    """Calls each of an agent's functions, by keyword, on made-up play."""
    agent = settings.replace(learning_rate=learning_rate).build(spec(GAMES))
    state, now, rng = agent.init(key=key), clock(100, 0.5), np.random.default_rng(0)
    policy = agent.policy(state=state, clock=now, training=True)
    pixels = rng.integers(256, size=(DECISIONS + 1, GAMES, 4, 2, 2), dtype=np.uint8)

    def decide(carry, inputs):
        seen = observe(inputs[0], level=np.arange(GAMES))
        decision, carry = agent.act(policy=policy, carry=carry, observation=seen, key=inputs[1])
        outcome = Outcome(jnp.ones((GAMES, 1)), decision.repeat, *jnp.zeros((3, GAMES), bool))
        return carry, Transition(seen, decision, outcome)

    first = agent.initial_carry(num_envs=GAMES)
    carry, played = jax.lax.scan(decide, first, (pixels[:-1], jax.random.split(key, DECISIONS)))
    if isinstance(agent, OffPolicyAgent):

        def remember(both, transition):
            state, entry = agent.observe(state=both[0], transition=transition)
            frames = transition.observation.pixels[:, -1]
            return (state, agent.q.replay.add(ring=both[1], frames=frames, entry=entry)), None

        (state, ring), _ = jax.lax.scan(remember, (state, agent.q.replay.init()), played)
        state, (owner, successor) = agent.regroup(state=state), agent.sources(state, 0)
        batch = agent.q.sample(learner=state.learners[0], ring=ring, owner=owner)
        learner, metrics = agent.q.learn(
            state.learners[0], batch=batch, clock=now, successor=successor
        )
        state = state._replace(learners=(agent.q.refresh(learner=learner), *state.learners[1:]))
        metrics |= {"due": agent.duties(state=state, clock=now).updates}
    else:
        transitions = tuple(jax.tree.map(lambda x, t=t: x[t], played) for t in range(DECISIONS))
        rollout = Rollout(first, transitions, observe(pixels[-1]), carry)
        state, batches = agent.prepare(state=state, rollout=rollout)
        state, metrics = agent.learn(state=state, batch=batches.get(0), clock=now)
        state = agent.refresh(state=state)
    return agent.policy(state, now, training=False).params, played.decision.output, metrics


@pytest.mark.parametrize("name", KINDS)
def test_vmapped_over_seeds_and_rates_it_equals_a_loop_of_single_calls(name):
    settings = tiny(name, torso="dense").agent
    if hasattr(settings, "rollout_decisions"):
        settings = settings.replace(rollout_decisions=DECISIONS)
    else:  # A short ring keeps its search, and so the compiling, short.
        settings = settings.replace(replay_capacity=4)
    keys, rates = (
        jnp.stack([jax.random.PRNGKey(seed) for seed in (0, 1, 0)]),
        jnp.array([1e-3, 1e-3, 1e-2]),
    )

    def one(key, rate):
        return life(settings, key, rate)

    single = jax.jit(one)
    looped = jax.tree.map(lambda *x: np.stack(x), *map(single, keys, rates))
    mapped = jax.jit(jax.vmap(one))(keys, rates)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5), mapped, looped
    )
    assert jax.tree.structure(jax.eval_shape(single, keys[0], rates[0])) == jax.tree.structure(
        looped
    )
    for other in (1, 2):  # The seed matters, and so does the rate.
        assert any(not np.allclose(x[0], x[other]) for x in jax.tree.leaves(looped[0]))
    assert {"loss", "grad_norm"} <= looped[2].keys()
