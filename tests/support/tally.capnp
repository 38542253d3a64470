@0xd3a1f0c7b2e94a61;
using A = import "/schema/annotations.capnp";

interface Tally {
  addUp @0 (numbers :List(Int32)) -> (tally :Tally $A.itself);
  read @1 () -> (total :Int32, twin :Tally) $A.reads;
  tell @2 (listener :Ear) -> (reply :Text);
}

interface Ear {
  hear @0 (total :Int32) -> (reply :Text);
}
