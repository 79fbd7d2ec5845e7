"""The class of each game that a button can start."""

from appliance.core.errors import RegError
from appliance.core.games import list_visitor_games
from appliance.dialogue.find import Find
from appliance.dialogue.game import Game
from appliance.dialogue.guide import Guide

GAME_TYPES: dict[str, type[Game]] = {game.spec.name: game for game in (Find, Guide)}


def validate_game_types() -> None:
    """Raise RegError if a game of GAME_SPECS that a button can start has no class in GAME_TYPES."""
    if missing_names := [name for name in list_visitor_games() if name not in GAME_TYPES]:
        raise RegError(
            f"GAME_TYPES in appliance/dialogue/game_types.py has no class for {missing_names}, "
            "which GAME_SPECS declares"
        )
