@0xb84e7d29c1f5a063;
# Leave to reach other machines, for a program in a jail. docs/reference/proxy.md says how.

using Say = import "annotations.capnp";

struct Tunnel {
  address @0 :Text;    # What the host's name led to.
  sent @1 :UInt64;     # Bytes.
  received @2 :UInt64;
  cut @3 :Text;        # Why, if the proxy ended it.
}

interface Net @0xd3a6f1c85e92b47d
    $Say.doc("The network, for a program under `fence exec`. Its proxy makes these calls.") {

  connect @0 (host :Text $Say.required, port :UInt16) -> (tunnel :Tunnel)
      $Say.doc("Opens a TCP tunnel, which is recorded and not read, and returns when that ends.");
  # Only a proxy has a program's end of the tunnel, so the call goes there: see `Owner.actFor`.
  # In the thing's own vat it fails.
}
