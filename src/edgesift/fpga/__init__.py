"""ReBNet's accelerator for a binary model, as Verilog with a test bench."""

from edgesift.fpga.export import export_verilog as export_verilog
from edgesift.fpga.export import plan_accelerator as plan_accelerator
from edgesift.fpga.planning import LayerPlan as LayerPlan
from edgesift.fpga.planning import Plan as Plan
