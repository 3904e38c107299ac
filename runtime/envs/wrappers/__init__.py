"""What a task or a variant puts between an environment and a learner. See docs/extending.md."""

from .wrapper import Wrapper

__all__ = ["Wrapper"]
