"""The limits on requests. Each is a setting, which its error message names."""

from pydantic import BaseModel, PositiveFloat, PositiveInt

from simfuse.errors import OverLimit, SimfuseError

MIB, GIB = 2**20, 2**30


class Limits(BaseModel):
    """The limits. Each field is the setting `SIMFUSE_{NAME}`."""

    max_body_bytes: PositiveInt = GIB
    max_expanded_bytes: PositiveInt = 2 * GIB
    max_json_bytes: PositiveInt = 128 * MIB
    max_json_depth: PositiveInt = 64
    max_series_points: PositiveInt = 200_000
    max_elements: PositiveInt = 5_000
    max_fields: PositiveInt = 25_000
    max_image_pixels: PositiveInt = 80_000_000  # three mammograms, or 300 CT slices
    max_image_frames: PositiveInt = 2_000
    max_request_pixels: PositiveInt = 20 * 10**9
    max_new_values: PositiveInt = 20_000_000
    max_pairs: PositiveInt = 100_000
    max_k: PositiveInt = 10_000
    max_neighbors: PositiveInt = 1_000_000
    max_cells: PositiveInt = 10**9
    max_response_values: PositiveInt = 20_000_000
    max_matrix_objects: PositiveInt = 10_000
    max_queued_jobs: PositiveInt = 200
    max_requests_per_second: PositiveFloat = 5_000
    max_working_memory_bytes: PositiveInt = 16 * GIB  # `Settings` derives it from the process
    max_fusion_disk_bytes: PositiveInt = 100 * GIB
    max_fusion_memory_bytes: PositiveInt = 16 * GIB
    max_fusion_seconds: PositiveFloat = 7 * 24 * 3600

    def check_limit(
        self, limit: str, amount: float, message: str, error: type[SimfuseError] = OverLimit
    ) -> None:
        """Raise `error` if `amount` exceeds the field named `limit`.

        The last `{}` in `message` is replaced by the amount, as in "The request has {} pairs".
        Earlier ones may be part of user input, and are left unchanged.
        """
        if amount > getattr(self, limit):
            prefix, placeholder, suffix = message.rpartition("{}")
            description = f"{prefix}{amount:,.0f}{suffix}" if placeholder else message
            raise self.create_error(limit, description, error)

    def create_error(
        self, limit: str, message: str, error: type[SimfuseError] = OverLimit
    ) -> SimfuseError:
        """Return an `error` whose detail is `message`, followed by the limit and its setting."""
        setting, maximum = f"SIMFUSE_{limit.upper()}", getattr(self, limit)
        return error(f"{message}; the limit is {maximum:,.15g} ({setting}).", limit=setting)
