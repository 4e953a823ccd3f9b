"""The gateway beside nginx, Portkey and LiteLLM."""
