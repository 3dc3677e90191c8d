"""The parts of the OpenAI Agents SDK integration."""
