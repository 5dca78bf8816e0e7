"""Whether a call reads or writes. What is unknown is a write."""

from proxy.core.effects.classification import Classification
from proxy.core.effects.classify import effect_of
from proxy.core.effects.known_tools import is_final_answer, shell_command_of

__all__ = ["Classification", "effect_of", "is_final_answer", "shell_command_of"]
