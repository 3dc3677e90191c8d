from taintguard.memory.kinds import Kind

KINDS: list[Kind] = []
