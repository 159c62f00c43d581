"""The connection to Celery's workers. Messages hold step ids, and may be lost."""

import ssl
from collections.abc import Iterable
from urllib.parse import parse_qsl, urlsplit

lazy from celery import Celery

from simfuse.errors import Misconfigured

TASK_NAME = "simfuse.run_step"
QUEUE_NAME = "simfuse"
VERIFYING_URL_VALUES = {
    "ssl_cert_reqs": ("required", "CERT_REQUIRED"),
    "ssl_check_hostname": ("true", "True"),
}


class Broker:
    """A Celery application that is configured for the broker at `url`."""

    def __init__(self, url: str) -> None:
        self.celery = Celery("simfuse", broker=url, set_as_current=False)
        self.celery.conf.update(
            accept_content=["json"],
            broker_use_ssl=_get_tls_options(url),
            task_default_queue=QUEUE_NAME,
            task_ignore_result=True,
            # Steps are resent from the job table, so an unreachable broker is not waited for.
            task_publish_retry=False,
            broker_transport_options={
                "socket_timeout": 3,
                "socket_connect_timeout": 3,
                "socket_keepalive": True,
                "max_retries": 0,
            },
        )

    def send_steps(self, step_ids: Iterable[int]) -> None:
        """Publish one message for each step."""
        for step_id in step_ids:
            self.celery.send_task(TASK_NAME, [step_id])

    def get_queue_length(self) -> int:
        """Return the number of messages in the queue."""
        with self.celery.connection_for_write() as connection:
            queue = self.celery.amqp.queues[QUEUE_NAME](connection.default_channel)
            return int(queue.queue_declare().message_count)

    def validate_certificate(self) -> None:
        """Raise `Misconfigured` if the broker's certificate is rejected, but not if it is down."""
        if not self.celery.conf.broker_use_ssl:
            return
        try:
            self.get_queue_length()
        except Exception as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
                cause = cause.__cause__ or cause.__context__
            if cause is not None:
                raise Misconfigured(
                    "The certificate of SIMFUSE_BROKER_URL is not valid: "
                    f"{cause.verify_message.rstrip('.')}. "
                    "For a private CA, add ?ssl_ca_certs=FILE to the URL."
                ) from None

    def close(self) -> None:
        """Close the connections to the broker."""
        self.celery.close()


def _get_tls_options(url: str) -> dict[str, object] | None:
    """Return the options for a `rediss://` URL, without which kombu verifies nothing.

    A URL's own `ssl_*` parameters replace them, and redis-py's defaults then verify the same.
    """
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return None
    url_options = dict(parse_qsl(parts.query))
    for name, values in VERIFYING_URL_VALUES.items():
        if url_options.get(name, values[0]) not in values:
            raise Misconfigured(
                f"SIMFUSE_BROKER_URL: {name} must be {values[0]!r} or absent. Remove it, "
                "and name a private CA with ?ssl_ca_certs=FILE."
            )
    try:
        ssl.create_default_context(cafile=url_options.get("ssl_ca_certs"))
    except OSError as error:
        raise Misconfigured(
            f"SIMFUSE_BROKER_URL: ssl_ca_certs must be a readable PEM file: {error}"
        ) from None
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
