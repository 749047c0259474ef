import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dar_jax
from dar_jax import UserError
from dar_jax.agents.dqn import DqnSettings
from dar_jax.settings import setting
from dar_jax.training import cli
from experiments import a3c, dfa3c, dfdqn, dfpqn, dqn, pqn
from tests.support import run, toy

DFDQN = dfdqn.EXPERIMENT


@pytest.mark.parametrize(
    "name, typed, value",
    [
        *(
            ("total_decisions", text, 10**6)
            for text in ("1e6", "1_000_000", "1,000,000", " 1E6 ", 1e6)
        ),
        *(
            ("repeats", text, (4, 20))
            for text in ("4,20", "20, 4", "4 20", "[4, 20]", "4;20,", [4, 20])
        ),
        ("repeats", 180, (180,)),
        ("discount_per", "Frame", "frame"),
        ("life_is_terminal", "False", False),
        ("max_minutes", "none", None),
    ],
)
def test_what_users_type_is_the_clean_form(name, typed, value):
    assert DFDQN.override(**{name: typed}).settings()[name] == value


@pytest.mark.parametrize(
    "name, typed, cause",
    [
        ("repeats", "4,4", "twice"),
        ("repeats", "0", "at least 1"),
        ("repeats", "4.5", "whole number"),
        ("repeats", "", "one or more"),
        ("sticky_actions", "25", "at most 1"),
        ("sticky_actions", "0,25", "finite number"),
        ("learning_rate", "nan", "finite"),
        ("total_decisions", "1e400", "whole number"),
        ("total_decisions", "3e9", "at most"),
        ("seed", "-1", "at least 0"),
        ("discount_per", "tick", "decision, frame"),
        ("preset", "gpu", "paper, quick"),
        ("hiden_units", "3", "Did you mean hidden_units"),
        ("warmup_decisions", "2e6", "longer than the replay"),
        ("frame_size", "20", "at least 36"),
    ],
)
def test_a_mistake_names_its_flag_and_leaves_no_folder(name, typed, cause, tmp_path):
    with pytest.raises(UserError, match=f"--{name}.*{cause}"):
        dar_jax.train(DFDQN.override(**{name: typed}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@given(st.sampled_from(sorted(DFDQN.fields())), st.text(max_size=6) | st.floats().map(str))
def test_any_text_is_taken_or_refused_cleanly(name, text):
    try:
        experiment = DFDQN.override(**{name: text})
    except UserError as error:
        assert f"--{name}" in str(error)
    else:
        assert experiment.override(**{name: experiment.settings()[name]}) == experiment


def test_flags_outrank_a_preset_in_either_order():
    a, b = DFDQN.override(hidden_units=7).override("quick"), DFDQN.override("QUICK", hidden_units=7)
    assert a == b and a.agent.hidden_units == 7 and a.agent.optimizer == "adam"
    assert a.override("paper") == DFDQN.override(hidden_units=7)


def test_the_folder_is_named_by_what_changes_learning():
    assert (
        DFDQN.override(
            game="alien", total_decisions=5, checkpoint_seconds=1, hidden_units=1024
        ).folder_name()
        == "dfdqn-Alien-paper-seed0"
    )
    assert (
        DFDQN.override("quick", seed=3, repeats="15,3").folder_name()
        == "dfdqn-Seaquest-quick-seed3-repeats=3,15"
    )
    many = DFDQN.override(**dqn.QUICK)
    names = {many.override(warmup_decisions=n).folder_name() for n in (1, 2)}
    assert len(names) == 2 and max(map(len, names)) < 200


def test_dynamic_agents_differ_from_static_ones_only_as_the_paper_says():
    def differences(static, dynamic, preset):
        a, b = (module.EXPERIMENT.override(preset).settings() for module in (static, dynamic))
        return {name for name in a if a[name] != b[name]}

    assert differences(dqn, dfdqn, "paper") == {"repeats", "hidden_units", "epsilon_decisions"}
    assert differences(dqn, dfdqn, "quick") == {"repeats"}
    for preset in ("paper", "quick"):
        assert differences(pqn, dfpqn, preset) == {"repeats"}
    assert differences(a3c, dfa3c, "paper") == {"repeats"}


def test_flags_that_a_tool_passes_on(tmp_path):
    (tmp_path / "flags").write_bytes(b"# Mine\r\n--Hidden-Units=7\r\n--seed=1\r\n")
    typed = [
        f"--flagfile={tmp_path / 'flags'}",
        "--repeats=4,20",
        "--seed",
        "3",
        "--nolife_is_terminal",
    ]
    chosen = DFDQN.override(**cli.training_flags([DFDQN], typed))
    assert chosen == DFDQN.override(hidden_units=7, seed=3, life_is_terminal=False)


@pytest.mark.parametrize(
    "typed, cause",
    [
        ("--hiden_units=3", "--hiden_units.*Did you mean hidden_units"),
        ("--game", "--game"),
        ("--flagfile=nowhere", "nowhere"),
        ("--flagfile", "--flagfile"),
        ("--nolife_is_terminal=1", "life_is_terminal"),
        ("Alien", "Unexpected argument"),
    ],
)
def test_a_mistake_in_the_flags_themselves_is_the_users_error(typed, cause):
    with pytest.raises(UserError, match=cause):
        cli.training_flags([DFDQN], [typed])


def test_a_slash_in_a_value_stays_within_one_folders_name():
    names = {toy(game=game).folder_name() for game in ("a/b", "a%2Fb", "../b")}
    assert len(names) == 3 and not any("/" in name for name in names)


def test_a_setting_of_a_part_has_one_flat_name_even_if_a_subclass_declares_it_again():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(DqnSettings):
        learning_rate: float = setting(0.5, "")

    assert Mine().descent.learning_rate == 0.5
    assert Mine(hidden_units="7").replace(learning_rate=0.1).descent.learning_rate == 0.1
    assert (
        DqnSettings(hidden_units=7).network.hidden_units
        == DqnSettings(hidden_units=7).hidden_units
        == 7
    )
    with pytest.raises(TypeError, match="hiden_units"):
        DqnSettings(hiden_units=7)


def test_help_groups_the_flags_and_shows_the_chosen_presets_values():
    text = run("experiments.dfdqn", "--preset=quick", "--help").stdout
    assert text.index("Main flags") < text.index("  --game=") < text.index("--hidden_units=256 ")
    assert "days on a CPU" in text and all(
        text.count(f"\n  --{name}=") == 1 for name in DFDQN.fields()
    )
