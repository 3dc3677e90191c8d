import psycopg
import pytest


class OnPostgres:
    """For a conformance suite, each of whose trials needs an empty database."""

    @pytest.fixture(autouse=True)
    def _database(self, postgres_url):
        self.url = postgres_url

    def emptied(self):
        with psycopg.connect(self.url) as database:
            database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url
