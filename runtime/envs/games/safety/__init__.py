"""The built-in games with rewards and costs."""
