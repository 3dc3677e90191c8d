"""The parts of the Pydantic AI integration."""
