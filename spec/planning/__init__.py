"""From a manifest to arms, contrasts and a plan, and the rules that a design must meet."""
