"""Redis's clients and pipelines. A string, a hash's field, a member and a stream's entry is each an item."""

from dataclasses import replace

from taintguard.memory.kinds import NO_CONTENT, Kind, each
from taintguard.memory.known.redis import names
from taintguard.memory.known.redis.children import CHILDREN, ThroughProxy
from taintguard.memory.known.redis.command import Command, Execute
from taintguard.memory.known.redis.reads import READS
from taintguard.memory.known.redis.writes import WRITES
from taintguard.memory.method import UNDESCRIBED


def _kind(*classes: str, is_async: bool, is_pipeline: bool) -> Kind:
    commands = {
        name: replace(command, is_awaitable=is_async, is_pipelined=is_pipeline)
        for name, command in (READS | WRITES).items()
        if isinstance(command, Command)
    }
    methods = {
        **each(names.UNDESCRIBED, UNDESCRIBED),
        **each(names.NO_CONTENT, NO_CONTENT),
        **each(names.MODULES, NO_CONTENT if is_pipeline else ThroughProxy()),
        **each("transaction register_script", ThroughProxy()),
        **commands,
        "execute": Execute(),
    }
    return Kind(classes=classes, methods=methods, settings=names.SETTINGS.split())


KINDS = [
    *CHILDREN,
    *(
        _kind(
            f"{package}.client.{single}",
            f"{package}.cluster.{clustered}",
            is_async=is_async,
            is_pipeline=queues,
        )
        for package, is_async in [("redis", False), ("redis.asyncio", True)]
        for single, clustered, queues in [
            ("Redis", "RedisCluster", False),
            ("Pipeline", "ClusterPipeline", True),
        ]
    ),
]
