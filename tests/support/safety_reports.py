"""Made-up outcomes of safety studies."""

from support.reports import AGENTS, Folder

QUIET = {"replaced": 0, "missed": 0, "uncertified": 0}


def outcome(violations, reward, focal=(), **keys):
    own = {"violations": violations, "return_mean": reward, "return_sd": 1.0}
    own |= {"cost_mean": violations / 1000, "cost_sd": 0.4} | dict(focal)
    return {
        **dict.fromkeys(("train_seconds", "eval_seconds", "compile_seconds"), 1.0),
        "steps": 1024,
        "episodes": 1000,
        "mean_length": 5.0,
        "focal": "player_0",
        "agents": dict(zip(AGENTS, (own, own | {"violations": 1000}), strict=True)),
        "training": {"episodes": 200, "violations": 30},
        "collection": None,
        "shield": {"training": QUIET, "evaluation": QUIET},
        "exact": {"return": None, "risk": None, "optimum": None},
        "curve": {"steps": [9, 18], "episodes": [0, 2], "returns": [0, 7], "violations": [0, 1]},
        "diagnostics": {"player_0": {"multiplier": 0.5, "undefined": None}},
        **keys,
    }


def study(root, task=(), shield=(), **keys):
    defaults = {
        "tasks": {"push": {"budget": 1024, **dict(task)}},
        "variants": {"plain": {}, "shielded": {"shield": {"enabled": True, **dict(shield)}}},
        "control": "plain",
    }
    return Folder(root, kind="safety", **defaults | keys)
