from kpipe.cli import shared


def demo(output: shared.Output = None, report: shared.Report = True) -> None:
    """Analyse a real recording that comes with kpipe. It needs no GPU and no Nsight.

    Example: kpipe demo -o /tmp/demo
    """
    from kpipe.views import screen
    from kpipe.workflows import example

    screen.show(example.demo(output=output, report=report))
