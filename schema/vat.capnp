@0xb72c6a41c6591e49;
# Every vat's bootstrap interface: it trades tokens for live capabilities, and nothing else.
#
# A webkey is `capnp://insecure@/path/to/socket/TOKEN`. Connect to the (percent-decoded) path,
# speak two-party Cap'n Proto RPC, and hand TOKEN to `restore`. Tokens outlive restarts and
# connections; capabilities do not, so keep the key and restore it again.
#
# One for another machine is `capnp://sha-256:DIGEST@HOST:PORT/TOKEN`. Connect with TLS 1.3, and
# send nothing unless DIGEST is the SHA-256 of the public key (SPKI) in the server's certificate,
# in base64url without padding. Nothing else in the certificate matters.
#
# The text of a failed call's exception is one JSON object, in one of two shapes:
#
#   {"success":false,"source":"governance","guard":"within","correction":"...","error":"..."}
#   {"success":false,"source":"world","error":"..."}
#
# The first is a refusal, which only a governor gives. The second is the thing saying no.
# If its error ends with "; the call may have taken effect", the outcome is recorded as unknown.
# RPC libraries put words of their own before the text, so read it from its first brace.

using Description = import "governor.capnp".Description;
using Governor = import "governor.capnp".Governor;
using Journal = import "journal.capnp".Journal;

interface Vat {
  restore @0 (token :Text) -> (cap :Capability);
  # The thing that the token names. Calls may be pipelined on it at once. A governor gives
  # malformed, forged, unknown and revoked tokens one refusal: guard `key`, `no such thing`.

  describe @1 (token :Text) -> (description :Description);
  # What `restore` would give: its schema, and the rules that it is under.

  governor @2 (token :Text) -> (governor :Governor);
  # The governor of the token's last loan. A bare vat has none, and fails.

  # The rest is for bare vats, whose tokens are ungoverned sturdy refs. A governor fails them.

  claim @3 (token :Text, holder :Text, journal :Journal) -> (cap :Capability);
  # Like `restore`, but first ends every capability that `holder` claimed earlier with this token.
  # A governor connects this way, so that a call which it sent before it crashed, and which
  # still lies in a socket's buffer, cannot land between a later call's look and its effect.
  # It also hands over the thing's own journal, which takes notes, and which the thing may keep.
  # Results marked `$itself` may be left null, which spares both sides a capability for each call.

  facet @4 (token :Text, name :Text) -> (token :Text);
  # A sturdy ref to a weaker part of the thing: what its method `name` returns. This is how a
  # mower keeps a yard's `cutter` and not the yard.

  offer @5 (token :Text) -> (description :Description);
  # What `describe` would give after `accept`. They differ when an MCP server has changed its tools,
  # or a Python thing its methods; until then, what has changed fails.

  accept @6 (token :Text, interfaceId :UInt64);
  # Serves from now on what `offer` gave. It fails if that has changed again.
}

interface Maker {
  # Makes the things of one kind. Only the governor holds one.

  make @0 (needs :List(Text)) -> (token :Text);
  # Each kind says what it needs: a mower, for one, the webkey of its cutter. The governor passes
  # them on unread.

  remove @1 (token :Text, keepIn :Text);
  # Forgets a thing that `make` made. Removing one that is gone is no error. Its data, if it has
  # any, is moved into the folder `keepIn`, which is made. If that is empty, the data is deleted.

  details @2 (token :Text) -> (details :Details);

  change @3 (token :Text, options :Text, needs :List(Text));
  # Gives the thing these options, which are all of them, or else fails and leaves it as it was.
  # Its token and its claims go on working, and its schema stays as it was pinned. `needs` is the
  # webkey of a mower's new cutter, the PATH for a folder's jobs, or an MCP server's settings for
  # fetching a package.

  undo @4 (token :Text, loans :List(Text), dryRun :Bool) -> (able :Bool, steps :List(UndoStep));
  # Takes back what was changed under those loans and their descendants, newest first. There is a
  # step for each change that the thing still knows of. `able` is false if it keeps no history.
}

struct UndoStep {
  entry @0 :UInt64;  # The call that made the change, in the ledger.
  what @1 :Text;     # A path, or an event's title.
  undone @2 :Bool;   # By this very request; in a dry run, it would be.
  whyLeft @3 :Text;  # Empty if it is undone, or if there was nothing to undo any more.
}

struct Details {
  options @0 :Text;      # A JSON object, by the flags of `fence new`. Secrets are only named.
  data @1 :Text;         # Says what of its own would be lost with it. Empty if nothing would.
  place @2 :Text;        # The owner's file, folder or base URL that it stands for.
  # A governor adds these.
  kind @3 :Text;         # Empty if the thing was added, and not made.
  users @4 :List(Text);  # The things that need it: a yard's mowers.
  # A maker gives these, for the governor.
  private @5 :List(Text);  # The options of which the ledger says only that they have changed.
  holds @6 :List(Text);    # Those whose value is the identifier of a key, to be put a name to.
  usedBy @7 :List(Text);   # The kinds whose things may hold a key to this one.
  unaccepted @8 :List(Text);  # The methods that were last seen to be new, changed or gone.
}
