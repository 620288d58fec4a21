"""Opens the endpoint that the COMM argument names."""

from stub.server.access import Access
from stub.server.address import Address, SerialAddress, StdioAddress, TcpAddress, UnixAddress
from stub.server.listeners import listen_tcp, listen_unix
from stub.server.serial import SerialEndpoint
from stub.server.socket_endpoint import SocketEndpoint
from stub.server.stdio import StdioEndpoint
from stub.server.transport import Endpoint


def open_endpoint(address: Address, access: Access) -> Endpoint:
    """Bind or open at once, or raise EndpointError. Call this before launching a program."""
    match address:
        case TcpAddress():
            listeners = listen_tcp(address)
            port = listeners[0].getsockname()[1]
            return SocketEndpoint(listeners, access, f"Listening on port {port}")
        case UnixAddress(path):
            listener, remove_file = listen_unix(path, access)
            return SocketEndpoint([listener], access, f"Listening on {path}", remove_file)
        case SerialAddress(device):
            return SerialEndpoint(device)
        case StdioAddress():
            return StdioEndpoint()
