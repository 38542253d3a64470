"""Drive a lent mower with nothing but stock pycapnp and the `.capnp` files.

fence lend mower --rule 'within(10)' | python examples/stock_client.py
"""

import asyncio
import json
import sys
from pathlib import Path
from urllib.parse import unquote

import capnp

SCHEMAS = Path(__file__).resolve().parent.parent / "schema"
vat_capnp = capnp.load(str(SCHEMAS / "vat.capnp"))
mower_capnp = capnp.load(str(SCHEMAS / "mower.capnp"))


async def main(webkey: str) -> int:
    path, _, token = webkey.removeprefix("capnp://insecure@").rpartition("/")
    stream = await capnp.AsyncIoStream.create_unix_connection(unquote(path))
    client = capnp.TwoPartyClient(stream)
    vat = client.bootstrap().cast_as(vat_capnp.Vat)

    # Nothing is awaited until the end, so these five calls take one round trip.
    mower = vat.restore(token).cap.cast_as(mower_capnp.Mower)
    answer = mower.start().mower.push().mower.push().mower.where()
    try:
        print(json.dumps((await answer).pose.to_dict()))
    except capnp.KjException as error:
        # A refusal or a failure is a JSON object, after the library's own words.
        text = error.description
        print(text[max(text.find("{"), 0) :])
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(capnp.run(main(sys.stdin.read().strip()))))
