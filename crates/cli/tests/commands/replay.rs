//! `replay`.

use crate::shell::*;

fn two_tables() -> Shell {
    let shell = Shell::new();
    shell.feed("publish a --time-column day", "day,v\n2024-01-03,1\n2024-01-01,2\n").ok();
    shell.feed("publish b --time-column day", "day,v,w\n2024-01-01,x,3\n2024-01-02,y,4\n").ok();
    shell
}

#[test]
fn tables_are_merged_with_the_columns_of_them_all() {
    let shell = two_tables();
    let all = "_offset,_table,day,v,b.v,w\n1,/a,2024-01-01,2,,\n0,/b,2024-01-01,,x,3\n\
               1,/b,2024-01-02,,y,4\n0,/a,2024-01-03,1,,\n";
    assert_eq!(shell.run("replay a b --with-offsets").quiet(), all);
    let one_day = shell.run("replay b --since 2024-01-02 --until 2024-01-03").quiet();
    assert_eq!(one_day, "day,v,w\n2024-01-02,y,4\n");
    assert_eq!(shell.run("replay a --limit 1").quiet(), "day,v\n2024-01-01,2\n");
    assert_eq!(shell.run("replay a --speed 1e7").quiet(), "day,v\n2024-01-01,2\n2024-01-03,1\n");
    shell.run("replay a --speed 0").fails(1, "above 0");
    shell.run("replay a --since soon").fails(1, "since");
}

#[test]
fn ctrl_c_or_a_closed_pipe_ends_a_paced_replay_between_rows() {
    let shell = two_tables();
    for end in [Running::interrupt, Running::close_pipe] {
        let mut paced = shell.start("replay a --speed 1");
        paced.expect("day,v\n2024-01-01,2\n");
        assert_eq!(end(paced).quiet(), "");
    }
}
