"""From evidence to a released skill."""
