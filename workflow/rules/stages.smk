# The store is no rule's output: Snakemake would delete it before running a job again.


rule compile_kernels:
    output:
        mark=touch(JOBS.compiled),
    log:
        "results/.work/logs/compile_kernels.log",
    # It takes longest, and the first stages can run beside it.
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        start=START_JOB,
    shell:
        "{params.start:q} compile {threads} > {log:q} 2>&1"


for stage in shards.SHARDED:

    rule:
        name:
            stage
        input:
            work=f"results/.work/{stage}/{{shard}}.json",
            parents=lambda wildcards: JOBS.before(wildcards.shard),
        output:
            manifest=f"results/.work/{stage}/{{shard}}.done",
        log:
            f"results/.work/logs/{stage}/{{shard}}.log",
        retries: records.ATTEMPTS - 1
        conda:
            ENVIRONMENT
        resources:
            mem_mb=requests.mem_mb,
            runtime=requests.runtime_minutes,
            attempt=lambda wildcards, attempt: attempt,
        params:
            start=START_JOB,
        shell:
            "{params.start:q} shard {threads} {input.work:q} {output.manifest:q} "
            "{resources.attempt} > {log:q} 2>&1"
