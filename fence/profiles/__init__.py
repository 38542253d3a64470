"""What `fence exec` knows of particular programs and hosts. See docs/guides/profiles.md."""

from fence.profiles.model_api import ModelApi, model_thing
from fence.profiles.plan import Launch, Plan, plan_for
from vats.sandbox.host_sets import Hosts, expand_hosts

__all__ = ["Hosts", "Launch", "ModelApi", "Plan", "expand_hosts", "model_thing", "plan_for"]
