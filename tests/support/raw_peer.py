"""Speaks RPC a message at a time, so that it can say what no library would."""

import socket
from contextlib import suppress
from itertools import count

from vats.rpc import schemas
from vats.rpc.frames import take_frames

Message = schemas._parse(schemas._package() / "rpc.capnp").Message


class RawPeer:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(path)
        self._questions, self._buffer, self.unsent = count(), bytearray(), bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def say(self, **message):
        self.unsent += Message.new_message(**message).to_bytes()

    def call(self, on, interface, method, fill=None, path=(0,), caps=()):
        """A call on the answer to question `on`. Gives its own question."""
        message = Message.new_message()
        call = message.init("call")
        call.questionId, call.interfaceId = (question := next(self._questions)), interface.id
        names = interface.native.method_names
        call.methodId = names.index(method) if isinstance(method, str) else method
        transform = [{"getPointerField": field} for field in path]
        call.target = {"promisedAnswer": {"questionId": on, "transform": transform}}
        call.params.capTable = list(caps)
        if fill is not None:
            fill(call.params.content.as_struct(interface.native.methods[method].param_type))
        self.unsent += message.to_bytes()
        return question

    def restore(self, token):
        self.say(bootstrap={"questionId": (vat := next(self._questions))})
        return self.call(
            vat, schemas.builtin("Vat"), "restore", lambda p: p._set("token", token), ()
        )

    def flush(self):
        self.socket.sendall(self.unsent)
        self.unsent.clear()

    def hear(self):
        """Messages until the other end hangs up."""
        self.flush()
        while True:
            while frames := take_frames(self._buffer, 1):
                with Message.from_bytes(bytes(frames[0].data)) as message:
                    yield {"abort": None} if message.which() == "abort" else message.to_dict()
            try:
                data = self.socket.recv(65536)
            except ConnectionResetError:
                return
            if not data:
                return
            self._buffer += data

    def wait_for_hang_up(self):
        with suppress(ConnectionError):
            self.flush()
            while self.socket.recv(65536):
                pass

    def answer(self, question):
        returns = (message["return"] for message in self.hear() if "return" in message)
        return next(each for each in returns if each["answerId"] == question)
