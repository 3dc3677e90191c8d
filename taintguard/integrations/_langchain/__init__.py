"""The parts of the LangChain integration."""
