"""What the tests of retention, erasure, backup and verification share."""

from tests.admin.test_revocation import moment
from tests.support import sql

TABLES = ("keys", "records", "events", "cells", "links")


def flushed(guard):
    """A moment after all that has happened is in the ledger."""
    guard._services.ledger.events.flush()
    return moment()


def contents(home):
    return {table: sorted(sql(home, f"SELECT * FROM {table}"), key=repr) for table in TABLES}


def problems(admin):
    return {(each.problem, each.table, each.run) for each in admin.verify().findings}
