"""The instructions and flags of Docker's reference that do more than run and copy."""

import pytest
from images import tar_of
from test_templates import write_tree


def words(sandbox, script):
    return " ".join(sandbox.sh(script, user="root").split())


MOUNTS = """FROM base AS tools
RUN mkdir /out && echo built >/out/tool

FROM base
WORKDIR /app
RUN --mount=target=. --mount=type=cache,target=node_modules --mount=type=tmpfs,target=/scratch,size=1m \\
    --mount=type=bind,from=tools,src=/out/tool,dst=/opt/deep/tool \\
    cat private /opt/deep/tool | cut -c1-5 >/seen && ! touch written && echo first >node_modules/kept && \\
    ! head -c 2M /dev/zero >/scratch/file
RUN --mount=type=cache,target=/elsewhere,id=/app/node_modules --mount=type=bind,source=private,target=/private,rw \\
    --mount=type=cache,target=/seeded,from=tools,source=/out --mount=type=ssh --mount=type=tmpfs,target=/run \\
    touch /run/passing && \\
    cat /elsewhere/kept /seeded/tool >>/seen && echo changed >/private
"""


@pytest.mark.smoke
@pytest.mark.slow
def test_a_steps_mounts_leave_nothing_and_its_caches_are_its_organizations(api, tenant):
    api.build("app", dockerfile=MOUNTS, context=api.upload(tar_of({"private": b"token" + b"-of-the-context\n"})))
    sandbox = api.create(template="app")
    assert words(sandbox, "cat /seen") == "token built first built"
    assert (
        words(
            sandbox,
            "ls -d /app/* /scratch /opt/deep /elsewhere /private /seeded /run/passing /dev/vdc 2>/dev/null; true",
        )
        == ""
    )

    look = "FROM base\nRUN --mount=type=cache,target=/app/node_modules echo has $(ls /app/node_modules)."
    assert "has kept." in api.build("other", dockerfile=look)["log"]
    assert "has ." in tenant().admin.build("other", dockerfile=look)["log"]


COPIES = r"""FROM base AS parent
ARG NAME=release-1.2.tar.gz
FROM parent
COPY --parents src/**/*.c ./lib/./x/y /parents/
COPY --exclude=*.md --exclude=**/*.c --chmod=u=rwX,go= src /excluded/
COPY --chmod="+x" src/a.c /${NAME%%.*}
RUN useradd -u 4000 -g staff member
COPY --chown=member src/a.c /owned/by-name
COPY --chown=member: src/a.c /owned/colon
COPY --chown=:staff src/a.c /owned/group
COPY --chown=4000 src/a.c /owned/number
ADD --unpack=false bundle.tar /packed/
RUN cat << EOF >/spaced && echo $((1 << 4)) >>/spaced
document
EOF
WORKDIR /gone
RUN rmdir /gone
WORKDIR /srv/t
RUN rmdir /srv/t
RUN pwd >/where && rmdir /srv/t
RUN rm /etc/machine-id && ln -s /var/lib/machine-id /etc/machine-id
RUN	mkdir /run/app && head -c 1000000 /dev/zero >/run/app/large && mkfifo -m 622 /run/app/pipe
RUN truncate -s 1G /run/app/huge
VOLUME /data /etc/passwd
STOPSIGNAL SIGUSR1
CMD trap 'echo gently >/var/tmp/stopped; exit' USR1; sleep 600 & wait
"""


def test_copies_directories_and_the_stop_signal_are_as_in_docker(api):
    files = dict.fromkeys(["src/a.c", "src/a.md", "src/a.h", "src/sub/b.c", "lib/x/y/z", "lib/x/other"], b"")
    context = api.upload(tar_of(files | {"bundle.tar": tar_of({"inner": b""})}))
    assert "RUN mkdir /run/app" in "\n".join(api.build("app", dockerfile=COPIES, context=context)["log"])
    sandbox = api.create(template="app")
    for script, expected in {
        "cd /parents; find * -type f | sort": "src/a.c src/sub/b.c x/y/z",
        "cd /excluded; stat -c %n:%a $(find * | sort)": "a.h:600 sub:700",
        "stat -c %u:%g /owned/*": "4000:50 4000:50 0:50 4000:4000",
        "stat -c %a /release-1; ls /packed; cat /spaced": "755 bundle.tar document 16",
        "cd /run/app; stat -c %n:%s:%A *; wc -c </etc/machine-id": "large:1000000:-rw-r--r-- pipe:0:prw--w--w- 33",
        "pwd; cat /where; ls -d /data /gone 2>/dev/null; true": "/srv/t /srv/t /data",
    }.items():
        assert words(sandbox, script) == expected
    sandbox.do("stop")
    sandbox.do("start")
    assert sandbox.sh("cat /var/tmp/stopped") == "gently"


@pytest.mark.slow
def test_triggers_fire_once_in_the_next_dockerfile_with_its_context(server, api, scratch):
    api.build("parent", dockerfile="FROM base\nONBUILD COPY name /\nONBUILD RUN <<EOF\ncat /name >>/fired\nEOF")
    write_tree(scratch, {"Dockerfile": "FROM parent\nRUN echo own >>/fired", "name": "child\n"})
    server.ok("template", "build", "child", scratch)
    api.build("grandchild", dockerfile="FROM child")
    assert words(api.create(template="grandchild"), "cat /fired") == "child own"
    assert api.create(template="parent").exec("ls /fired").code != 0


def test_a_command_that_fails_the_build_says_how_to_leave_it_out(api):
    assert "--start ''" in api.attempt_build("app", dockerfile="FROM base\nCMD exit 3")["error"]
