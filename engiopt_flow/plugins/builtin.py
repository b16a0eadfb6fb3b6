"""The package's own generators and tasks, found by entry point like anyone else's."""

from engiopt_flow.plugins.hooks import hookimpl


@hookimpl
def engiopt_generators() -> dict[str, str]:
    return {
        "cfm": "engiopt_flow.generators.cfm:FlowMatching",
        "diffusion": "engiopt_flow.generators.diffusion:Diffusion",
        "cgan": "engiopt_flow.generators.cgan:ConditionalGan",
        "regressor": "engiopt_flow.generators.regressor:Regressor",
        "pretrained": "engiopt_flow.generators.pretrained:Pretrained",
        "nearest": "engiopt_flow.generators.baselines:Nearest",
        "uniform": "engiopt_flow.generators.baselines:Uniform",
        "coarse": "engiopt_flow.generators.coarse:Coarse",
        "engiopt:NAME": "engiopt_flow.interop.engiopt:EngiOptGenerator",
    }


@hookimpl
def engiopt_tasks() -> dict[str, str]:
    return {
        "beams2d": "engiopt_flow.tasks.beams2d:Beams2D",
        "beams3d": "engiopt_flow.tasks.beams3d:Beams3D",
        "heatconduction2d": "engiopt_flow.tasks.heatconduction2d:HeatConduction2D",
        "photonics2d": "engiopt_flow.tasks.photonics2d:Photonics2D",
        "thermoelastic2d": "engiopt_flow.tasks.thermoelastic:ThermoElastic2D",
        "thermoelastic3d": "engiopt_flow.tasks.thermoelastic:ThermoElastic3D",
        "engibench:NAME": "engiopt_flow.tasks.foreign:ForeignTask",
        "FILE.toml": "engiopt_flow.parts.task:PartTask",
    }
