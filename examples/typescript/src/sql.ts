// As much of postgres.js as the store uses, so that another driver can stand in for it.

export type Query = (text: TemplateStringsArray, ...values: any[]) => PromiseLike<any[]>;

export interface Sql extends Query {
  begin(work: (transaction: Query) => Promise<any>): Promise<any>;
}
