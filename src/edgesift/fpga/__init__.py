"""ReBNet's accelerator for a binary model, as Verilog with a test bench."""

from edgesift.fpga.export import export_verilog, plan_accelerator
from edgesift.fpga.planning import LayerPlan, Plan

__all__ = ["LayerPlan", "Plan", "export_verilog", "plan_accelerator"]
