@0x949b4ced67bd8c03;
# The yard: grass, and the mowers that stand on it.

using Say = import "annotations.capnp";
using Cutter = import "mower.capnp".Cutter;
using Pose = import "mower.capnp".Pose;

struct Cell {
  x @0 :UInt8;
  y @1 :UInt8;
}

struct Sighting {
  cutter @0 :Text;  # Tells one mower from another, and grants nothing.
  pose @1 :Pose;
  mark @2 :Text;    # As the mower reported it. Nobody has verified it.
}

interface Yard $Say.doc("A lawn of 40 by 40 cells. North is toward y = 0.") {
  cut @0 (x :UInt8, y :UInt8) $Say.doc("Cuts one cell.");

  cells @1 () -> (cells :List(Cell)) $Say.reads $Say.doc("The cells that are cut.");

  watch @2 (watcher :Watcher) $Say.reads
      $Say.doc("Tells the watcher how the yard stands, and then of each change.");

  regrow @3 () $Say.doc("Grows all the grass back.");

  cutter @4 () -> (cutter :Cutter) $Say.doc("A cutter, to build a mower with.");
}

interface Watcher {
  changed @0 (fresh :Bool, cut :List(Cell), mowers :List(Sighting));
  # `cut` is new since the last call. If `fresh` is set, forget all earlier cells first: that is
  # so on the first call, and after a regrowth. `mowers` is always whole.
  #
  # The yard never waits for a watcher: changes made while one call is out are merged into the
  # next. A watcher that fails, or takes over 30 seconds, hears no more.
}
