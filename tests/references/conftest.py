from tests.helpers.references import retry_delays, server

__all__ = ["retry_delays", "server"]
