# A study's plan is rewritten only when its scenarios or the code change. Each job writes
# under results/.work, and then puts a copy in place of the last run's.


wildcard_constraints:
    study=r"[^/.][^/]*",


rule aggregate:
    input:
        work="results/.work/studies/{study}.json",
        manifests=lambda wildcards: JOBS.before(f"study {wildcards.study}"),
    output:
        database="results/.work/outputs/{study}/results.sqlite",
        summary=report(
            "results/.work/outputs/{study}/summary.csv",
            caption="../report/summary.rst",
            category="{study}",
            labels={"result": "summary"},
        ),
    log:
        "results/.work/logs/aggregate/{study}.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=requests.mem_mb,
        runtime=requests.runtime_minutes,
    params:
        start=START_JOB,
    shell:
        "{params.start:q} aggregate {threads} {input.work:q} {output.database:q} "
        "> {log:q} 2>&1"


rule timeline:
    input:
        work="results/.work/studies/{study}.json",
        database="results/.work/outputs/{study}/results.sqlite",
    output:
        mark=touch("results/.work/outputs/{study}/timelines.done"),
    log:
        "results/.work/logs/timeline/{study}.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=requests.mem_mb,
        runtime=requests.runtime_minutes,
    params:
        start=START_JOB,
    shell:
        "{params.start:q} timeline {threads} {input.work:q} {input.database:q} "
        "{output.mark:q} > {log:q} 2>&1"


rule report:
    input:
        database="results/.work/outputs/{study}/results.sqlite",
    output:
        page=report(
            "results/.work/outputs/{study}/report.html",
            caption="../report/page.rst",
            category="{study}",
            labels={"result": "report"},
        ),
        figures=report(
            directory("results/.work/outputs/{study}/figures"),
            patterns=["{figure}.svg"],
            caption="../report/figure.rst",
            category="{study}",
            labels={"result": "figure {figure}"},
        ),
    log:
        "results/.work/logs/report/{study}.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=3000,
        runtime=20,
    params:
        start=START_JOB,
    shell:
        "{params.start:q} report {threads} {wildcards.study:q} {input.database:q} "
        "> {log:q} 2>&1"


# It comes last, so that a failed scenario costs the others nothing.
rule check:
    input:
        databases=expand(
            "results/.work/outputs/{study}/results.sqlite", study=JOBS.studies
        ),
        rest=expand(
            "results/.work/outputs/{study}/{file}",
            study=JOBS.studies,
            file=["report.html", "timelines.done"],
        ),
    output:
        mark=touch("results/.work/checked/{studies}"),
    log:
        "results/.work/logs/check/{studies}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        start=START_JOB,
    shell:
        "{params.start:q} check {threads} {input.databases:q} > {log:q} 2>&1"


# For those who ask for a result by its name, as another workflow's rule may.
rule name_output:
    input:
        made="results/.work/outputs/{study}/{file}",
    output:
        named="results/{study}/{file,results.sqlite|summary.csv|report.html}",
    log:
        "results/.work/logs/name_output/{study}/{file}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "cp {input.made:q} {output.named:q} 2> {log:q}"
