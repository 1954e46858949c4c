import pytest

from torchhyp.cli.error_translation import get_command_options, translate_errors
from torchhyp.cli.fit import run_fit
from torchhyp.cli.simulate import run_simulate
from torchhyp.errors import InputError


@pytest.mark.parametrize(
    ("command", "message", "parameters", "expected"),
    [
        (run_fit, "start=3 end=2.5: empty", ["start", "end"], "--start 3 --end 2.5: empty"),
        (run_fit, "give segment_duration=.", ["segment_duration"], "give --segment."),
        (run_fit, "use overwrite=True", ["overwrite"], "use --overwrite"),
        (run_fit, "band=(3.0, 4.0) is empty", ["band"], "--band 3.0 4.0 is empty"),
        (run_fit, "knots=[1, 10] or 'auto'", ["knots"], "--knots 1,10 or 'auto'"),
        (run_fit, "method='nuts' is unknown", ["method"], "--method nuts is unknown"),
        (run_fit, "use transients='keep'", ["transients"], "use --keep-transients"),
        (run_fit, "dt=0.1.csv: give dt=", ["dt"], "dt=0.1.csv: give --dt"),
        (run_fit, "seed=1 and bins=0", ["bins"], "seed=1 and --bins 0"),
        (run_simulate, "sample_rate=0 or dt=0", ["sample_rate", "dt"], "sample_rate=0 or --dt 0"),
        (run_simulate, "path=x.png is invalid", ["path"], "--out x.png is invalid"),
        (run_simulate, "noise=False", ["noise"], "--no-noise"),
    ],
)
def test_parameters_become_options_of_the_command(command, message, parameters, expected):
    with pytest.raises(InputError) as raised, translate_errors(get_command_options(command)):
        raise InputError(message, parameters=parameters)
    assert str(raised.value) == expected
