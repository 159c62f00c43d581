"""A real PgBouncer in transaction mode, on a free loopback port."""

import os
import shutil

from tests.support.stores import StoreServer, find_program

# Round robin gives consecutive transactions of one client different server sessions.
CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={postgres_port} user=simfuse
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""


class PgBouncer(StoreServer):
    """A connection pooler in front of `postgres`."""

    def __init__(self, directory, postgres):
        super().__init__(directory)
        configuration = CONFIGURATION.format(postgres_port=postgres.port, port=self.port)
        (directory / "pgbouncer.ini").write_text(configuration)
        if os.geteuid() == 0:  # PgBouncer refuses to run as root
            self.user_options = {"user": "nobody"}
            shutil.chown(directory, "nobody")

    def build_command(self):
        return [find_program("pgbouncer"), "pgbouncer.ini"]

    def get_pooled_url(self, direct_url):
        return f"postgresql://simfuse@127.0.0.1:{self.port}/{direct_url.rpartition('/')[2]}"
