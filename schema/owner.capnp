@0xddaa5b0736fa6811;
# The owner's authority over one home. Its token is derived from the governor's secret. It
# cannot be lent: with a caveat appended, it is no key at all.

using Entry = import "governor.capnp".Entry;
using Loan = import "governor.capnp".Loan;

interface Owner {
  make @0 (kind :Text, name :Text, needs :List(Text)) -> (token :Text);
  # Makes a thing in the vat of its kind, and gives the owner's token for it, which has no rules.
  # `needs` goes to that vat's `Maker`.

  add @1 (name :Text, key :Text) -> (token :Text);
  # Puts a bare vat's sturdy ref behind the governor, and pins its schema. Adding one sturdy ref
  # twice gives the same thing, so that its calls still take turns.

  facet @2 (token :Text, name :Text) -> (key :Text);
  # An ungoverned sturdy ref to a part of a thing (see `Vat.facet`). `token` must have no loans.

  loans @3 (after :Text) -> (loans :List(Loan));
  # The loans that the governor has seen, parents first, starting after the one with that id.
  # It comes in pages: ask again until it is empty.

  find @4 (prefix :Text) -> (loan :Loan);
  # The one loan whose id starts that way.

  revoke @5 (loan :Text);

  ledger @6 (since :UInt64, loan :Text, allKinds :Bool) -> (entries :List(Entry));
  # Like `Governor.record`, for the whole ledger or for one loan and its descendants, revoked or
  # not. Only calls, unless `allKinds` is set.

  counts @7 () -> (badKeys :UInt64, unrecorded :UInt64);
  # What is counted and not recorded, since the governor started: bad keys, and refusals given
  # while the ledger could not be written.

  install @8 (source :Text) -> (sha256 :Text);
  # Keeps a scripted rule's source, so that any key may name it: {"rule":"script","sha256":...}.
  # It fails, naming the cause, unless the source loads and defines `check(call, state)`.

  script @9 (sha256 :Text) -> (source :Text);

  things @10 () -> (names :List(Text));
  # As the ledger names them.

  latest @11 (since :UInt64, before :UInt64, loan :Text, thing :Text, verdict :Text,
              count :UInt16 = 50) -> (entries :List(Entry), head :UInt64);
  # The newest calls between `since` and `before`, newest first. Zero or empty leaves a filter
  # out. `head` is the last entry, of any kind, that was taken into account.

  grown @12 (since :UInt64) -> (head :UInt64);
  # Returns once the ledger has an entry after `since`, or else after 20 seconds.
}
