include: "workflow/Snakefile"


# Snakemake takes its default target only from the file that it was started on.
rule default:
    input:
        rules.all.input,
