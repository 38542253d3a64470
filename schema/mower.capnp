@0xbaadf184810dd7a6;
# The mower. It keeps its own pose, and cuts grass only through the Cutter that it was given.

using Say = import "annotations.capnp";

const yardSize :UInt8 = 40;
# A yard is this many cells each way, each 10 yards wide. North is toward y = 0, and the edges
# wrap. A new mower is parked at (20, 20), facing north.

enum Heading { north @0; east @1; south @2; west @3; }

struct Odometer {
  # Where the mower would stand if the edges did not wrap: x and y are these, modulo `yardSize`.
  x @0 :Int64;
  y @1 :Int64;
}

struct Pose {
  x @0 :UInt8;
  y @1 :UInt8;
  heading @2 :Heading;
  running @3 :Bool;
  odometer @4 :Odometer;
}

interface Mower $Say.doc("A lawn mower in a yard of 40 by 40 cells. North is toward y = 0.") {
  # It serves calls one at a time, in the order in which they arrive.

  start @0 () -> (mower :Mower $Say.itself)
      $Say.doc("Runs the engine, faces north and cuts its cell.");

  push @1 (cells :UInt16 = 1) -> (mower :Mower $Say.itself)
      $Say.doc("Moves forward, cutting each cell it enters. Fails unless started.");
  # If a cut fails, the mower stays on the last cell that it did cut.

  turn @2 () -> (mower :Mower $Say.itself) $Say.doc("Turns right, 90 degrees.");

  stop @3 () -> (mower :Mower $Say.itself) $Say.doc("Parks where it is.");

  where @4 () -> (pose :Pose) $Say.reads $Say.doc("Tells its cell and heading.");
}

interface Cutter $Say.doc("The part of a yard that one mower holds.") {
  cut @0 (x :UInt8, y :UInt8) $Say.doc("Cuts one cell.");
  report @1 (pose :Pose, mark :Text = "")
      $Say.doc("Tells the yard where this cutter's mower stands.");
  # `mark` is the one that a governor gives the mower (see `Description.mark`), if it has one.
  # With no pose, the mower has left the yard.
}

interface MowerFactory $Say.doc("Builds mowers.") {
  make @0 (cutter :Cutter) -> (mower :Mower)
      $Say.doc("A new mower, which lasts as long as the cutter that it is given.");
}
