"""A serial line that tells a laser controller which page the panel shows."""

from contextlib import suppress

from phasecast_client.device_spec import format_error_line, translate_open_errors
from phasecast_client.errors import ClientError

DEFAULT_BAUD_RATE = 115_200
OFF_LABEL = "off"
_WRITE_TIMEOUT_S = 1


class LaserSignal:
    """Writes one line of ASCII for each page to the serial `port`, in 8N1."""

    def __init__(self, port: str, baud_rate: int = DEFAULT_BAUD_RATE) -> None:
        try:
            from serial import Serial
        except ImportError as error:
            raise ClientError(
                '--serial requires pyserial: pip install "./client[serial]", in a clone.'
            ) from error
        with translate_open_errors(port):
            self._serial = Serial(port, baud_rate, write_timeout=_WRITE_TIMEOUT_S, exclusive=True)

    def send_label(self, label: str) -> None:
        """Write `label` and a line feed. Raise ClientError if the port fails or is blocked."""
        try:
            self._serial.write(f"{label}\n".encode())
        except OSError as error:
            raise ClientError(
                f"Cannot signal the lasers on {self._serial.port}: {format_error_line(error)}."
            ) from error

    def close(self) -> None:
        """Signal that the lasers are off, and close the port."""
        with suppress(ClientError):
            self.send_label(OFF_LABEL)
        self._serial.close()
