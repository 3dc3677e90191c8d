"""What a text gives to the values in it."""

from typing import NamedTuple

from taintguard.labels import Provenance
from taintguard.values.echo import Echo


class Source(NamedTuple):
    """Each value gets `provenance`, unless `echo` says that the run itself supplied it."""

    provenance: Provenance
    echo: Echo | None = None
